"""Backtests, what-if questions, monitoring and their reports."""
