"""The matching task. Start at `stages`, whose steps `fit` also takes, in memory."""
