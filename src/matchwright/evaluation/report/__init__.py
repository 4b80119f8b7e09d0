"""What a backtest shows: the HTML page, its plots, and the tables for other tools."""
