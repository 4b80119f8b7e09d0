"""What was served, held against the backtest."""
