"""Policies on altered episodes: stress tests, and the price of safety."""
