"""The matching task. Its stages are generate, rivals, tune, select and evaluate, each in its own module."""
