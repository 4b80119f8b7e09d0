"""Dispatch: its compiled loop, its rules and its network. See docs/dispatch.md."""
