"""Train the dispatch network. See docs/dispatch.md."""
