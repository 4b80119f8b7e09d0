"""What can go wrong in training."""


class DivergedError(ArithmeticError):
    """The network gave a score or a gradient that is not a number."""
