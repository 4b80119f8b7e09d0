"""The matching task: a project's params, checks and steps."""
