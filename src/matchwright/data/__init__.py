"""Episodes as typed arrays, their splits, and the generators that draw them."""
