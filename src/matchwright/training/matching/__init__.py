"""Train the networks of matching. See docs/training.md."""
