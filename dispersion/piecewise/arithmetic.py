"""The operators that `Piecewise` and `Cells` share."""

from numbers import Real
from typing import Any, Self

import numpy as np

from dispersion._validation import validate_finite


class ArithmeticMixin:
    """Derives the other arithmetic operators from a subclass's `_scale_values` and `__add__`."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a numpy scalar defers to `__rmul__` and `__radd__`

    def _scale_values(self, operation: np.ufunc, operand: float) -> Self:
        """Return the utility `operation(self, operand)`, for `np.multiply` or `np.divide`."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        raise NotImplementedError

    def __radd__(self, other: float) -> Self:
        return self.__add__(other)

    def __mul__(self, factor: float) -> Self:
        if not isinstance(factor, Real):
            return NotImplemented
        return self._scale_values(np.multiply, validate_finite("a factor", factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Self:
        if divisor == 0:
            raise ZeroDivisionError("cannot divide a utility by zero")
        return self._scale_values(np.divide, validate_finite("a divisor", divisor))

    def __neg__(self) -> Self:
        return self * -1.0

    def __sub__(self, other: Self | float) -> Self:
        return self + -other

    def __rsub__(self, other: float) -> Self:
        return -self + other
