"""Matching: each arrival lists its edges, and a match takes some of a resource's capacity."""
