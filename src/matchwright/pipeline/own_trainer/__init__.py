"""The task of a project around a user's own trainer."""
