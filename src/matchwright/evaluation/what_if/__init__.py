"""`what_if`: the same days, replayed with a change."""
