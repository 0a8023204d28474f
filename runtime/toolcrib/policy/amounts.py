"""A budget's amounts. They are whole numbers of millionths, so that adding them up is exact."""

import math
import re
from decimal import Decimal
from fractions import Fraction

_ONE = 1_000_000
_DECIMAL = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")


def millionths(value: object) -> int:
    """What an `amount` spends, rounded up. Raises ValueError, whose text never quotes the value."""
    if type(value) is int and value >= 0:
        return value * _ONE
    return math.ceil(sum(map(_exact, value if type(value) is list else [value]), Fraction()) * _ONE)


def _exact(value: object) -> Fraction:
    # A float is sure of 15 digits. The rest is noise, such as the 4 at the end of 0.1 + 0.2.
    if type(value) is float and math.isfinite(value):
        exact = Fraction(f"{value:.15g}")
    elif type(value) is int or (type(value) is str and _DECIMAL.fullmatch(value)):
        exact = Fraction(value)
    else:
        raise ValueError("the amount is not a number")
    if exact < 0:
        raise ValueError("the amount is negative")
    return exact


def as_text(amount: int) -> str:
    return f"{(Decimal(amount) / _ONE).normalize():f}"
