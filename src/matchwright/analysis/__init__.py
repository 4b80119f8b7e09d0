"""Work that needs no project: fitting a policy, and what-if questions."""
