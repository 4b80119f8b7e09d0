"""`fit`: the pipeline's steps in memory, with no project."""
