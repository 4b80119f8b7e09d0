"""How numbers and users' names are written for people."""

import math


def amount(number: float, unit: str = "", *, like: float | None = None, signed: bool = False) -> str:
    """Four significant digits and every whole one, or as many decimals as `like` would get."""
    scale = abs(like or number)
    decimals = max(0, 3 - math.floor(math.log10(scale))) if scale else 0
    if number and abs(number) < 10.0**-decimals:
        decimals = -math.floor(math.log10(abs(number)))  # A real difference must not read as 0.
    sign = "+" if signed and number else ""
    is_plain = decimals <= 9 and scale < 1e15
    text = f"{number:{sign},.{decimals}f}" if is_plain else f"{number:{sign}.3g}"
    return f"{text} {unit}" if unit else text


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < abs(share) < 0.01 else f"{share:.1%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def printable(text: str) -> str:
    """Spell out control characters, which could steer a terminal or break an SVG file."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, most: int = 22) -> str:
    """A name that fits in a plot. The end of a path says more than its start."""
    text = printable(text)
    return text if len(text) <= most else f"…{text[1 - most :]}"
