"""The problems' rules, and an independent audit of them."""
