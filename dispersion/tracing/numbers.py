"""Numbers that are functions of rho, and the rules of their arithmetic and comparison.

There are four forms: `Affine`, `Power`, `InversePower` and `Ratio`. A result that does not depend
on rho is a float. Each comparison narrows the interval of the run's `TraceContext`.

A traced number passes `isinstance(number, float)`, so this module tests `type(number) is float`.
These are the library's hottest Python paths, so the common cases are written out without calls.
"""

import math
import operator
from math import log2  # twice as fast to call as math.log
from typing import Any, NoReturn, Self

import numpy as np

from dispersion.tracing.context import TraceContext
from dispersion.tracing.operators import (
    EMPTY_CACHE,
    TRACED_TYPES,
    BinaryMethod,
    ResultCache,
    create_arithmetic_method,
    create_binary_method,
    create_unsupported_method,
    reject_nan,
)
from dispersion.tracing.polynomials import (
    Polynomial,
    add_polynomials,
    evaluate_polynomial,
    get_absolute_terms,
    multiply_polynomials,
)

type Scalar = Traced | float

_MAX_DEGREE = 6  # of a numerator or a denominator; empirical
_MIN_POWER_SCALE = 1e-300  # a smaller factor is about to underflow
_MAX_EXPONENT = 1000  # 2.0 ** 1024 raises `OverflowError`
# Slopes that agree to 12 digits may differ only by rounding. The test compares squares.
_SQUARED_SLOPE_TOLERANCE = 1e-24
# Empirical error bounds, in units of `ROUNDING_UNIT`, for the forms that do not track their errors.
_RATIO_ROUNDINGS = 3.0
_POWER_SCALE_ROUNDINGS = 4.0
_POWER_RATE_ROUNDINGS = 2.0
# The values of `Traced.order_class`. The last three are negated if the constant factor is negative.
_AFFINE_CLASS = 0.0
_POWER_CLASS = 1.0
_RECIPROCAL_CLASS = 2.0
_INVERSE_POWER_CLASS = 3.0


def _create_affine(
    context: TraceContext,
    intercept: float,
    slope: float,
    intercept_error: float,
    slope_error: float,
) -> Affine | float:
    """Return `intercept + slope * rho` as a traced number, a function of the parameter rho.

    If `slope` is 0 or `intercept` is not finite, the result is the float `intercept`. The errors
    are the operands' rounding errors, in units of `ROUNDING_UNIT`; the result's own is added.
    """
    if slope and intercept - intercept == 0.0:  # `math.isfinite`, without the call
        return Affine(
            context, intercept, slope, intercept_error + abs(intercept), slope_error + abs(slope)
        )
    if slope_error and not slope:  # rho cancels, which leaves rounding error in a direct evaluation
        context.is_rounding_sensitive = True
        context.branch_count += 1
    return intercept


def _create_power(
    power_type: type[Power], context: TraceContext, scale: float, rate: float
) -> Power | float:
    """Return `scale * 2 ** (rate * t)` as a traced number, or the float `scale` if it is constant.

    t is the parameter rho if `power_type` is `Power`, and 1 / rho if it is `InversePower`.
    """
    if scale and rate and math.isfinite(scale):
        return power_type(context, scale, rate)
    return scale


def _create_ratio(context: TraceContext, numerator: Polynomial, denominator: Polynomial) -> Scalar:
    """Return the quotient of two polynomials in rho as a float, an `Affine` or else a `Ratio`.

    Raises `TraceError` if either degree exceeds `_MAX_DEGREE`.
    """
    if numerator == (0.0,):
        return 0.0
    if len(denominator) == 1 and len(numerator) <= 2:
        intercept = numerator[0] / denominator[0]
        slope = numerator[1] / denominator[0] if len(numerator) == 2 else 0.0
        intercept_error = _RATIO_ROUNDINGS * abs(intercept)
        slope_error = _RATIO_ROUNDINGS * abs(slope)
        return _create_affine(context, intercept, slope, intercept_error, slope_error)
    if max(len(numerator), len(denominator)) > _MAX_DEGREE + 1:
        context.raise_unsupported(f"a polynomial in rho of degree above {_MAX_DEGREE}")
    return Ratio(context, numerator, denominator)


def _get_context(left: Scalar, right: Scalar) -> TraceContext:
    """Return the context of whichever operand is traced. At least one must be."""
    traced = right if type(left) is float else left
    assert isinstance(traced, Traced)
    return traced.context


def _convert_to_fraction(number: Scalar, operation: str) -> tuple[Polynomial, Polynomial]:
    """Return the numerator and the denominator of `number`, as polynomials in rho.

    A `Power` has none, and raises a `TraceError` that names `operation`.
    """
    if type(number) is float:
        return (number,), (1.0,)
    if type(number) is Affine:
        return (number.intercept, number.slope), (1.0,)
    if type(number) is Ratio:
        return number.numerator_terms, number.denominator_terms
    assert isinstance(number, Power)
    number.context.raise_unsupported(f"{operation} that mixes a power of rho with another form")


def _get_common_power_type(left: Scalar, right: Scalar) -> type[Power] | None:
    """Return `Power` or `InversePower` if all traced operands have that type, and else None."""
    traced_type = type(right if type(left) is float else left)
    if issubclass(traced_type, Power) and type(right) in (traced_type, float):
        return traced_type
    return None


def _get_scale_and_rate(number: Scalar) -> tuple[float, float]:
    """Return `(scale, rate)` of `number = scale * 2 ** (rate * t)`. A float has rate 0."""
    if type(number) is float:
        return number, 0.0
    assert isinstance(number, Power)
    return number.scale, number.rate


def _add_scalars(left: Scalar, right: Scalar, sign: float = 1.0) -> Scalar:
    """Return `left + sign * right`, where `sign` is ±1 and at least one operand is traced."""
    if type(left) is Affine:
        if type(right) is Affine:
            return _create_affine(
                left.context,
                left.intercept + sign * right.intercept,
                left.slope + sign * right.slope,
                left.intercept_error + right.intercept_error,
                left.slope_error + right.slope_error,
            )
        if type(right) is float:
            intercept = left.intercept + sign * right
            return _create_affine(
                left.context, intercept, left.slope, left.intercept_error, left.slope_error
            )
    elif type(right) is Affine and type(left) is float:
        intercept = left + sign * right.intercept
        return _create_affine(
            right.context, intercept, sign * right.slope, right.intercept_error, right.slope_error
        )
    context = _get_context(left, right)
    power_type = _get_common_power_type(left, right)
    if power_type is not None:
        left_scale, left_rate = _get_scale_and_rate(left)
        right_scale, right_rate = _get_scale_and_rate(right)
        if left_rate == right_rate or not left_scale or not right_scale:
            rate = left_rate if left_rate else right_rate
            return _create_power(power_type, context, left_scale + sign * right_scale, rate)
    left_numerator, left_denominator = _convert_to_fraction(left, "a sum")
    right_numerator, right_denominator = _convert_to_fraction(right, "a sum")
    if left_denominator == right_denominator:
        numerator = add_polynomials(left_numerator, right_numerator, sign)
        return _create_ratio(context, numerator, left_denominator)
    numerator = add_polynomials(
        multiply_polynomials(left_numerator, right_denominator),
        multiply_polynomials(right_numerator, left_denominator),
        sign,
    )
    denominator = multiply_polynomials(left_denominator, right_denominator)
    return _create_ratio(context, numerator, denominator)


def _subtract_scalars(left: Scalar, right: Scalar) -> Scalar:
    """Return `left - right`, where at least one operand is traced."""
    return _add_scalars(left, right, -1.0)


def _multiply_scalars(left: Traced, right: Scalar) -> Scalar:
    """Return `left * right`, as a function of the traced parameter rho or as a float.

    An infinite `right` gives an infinity with the product's sign at the current rho.
    """
    context = left.context
    if type(right) is float:
        if math.isinf(right):
            return right * _compare_scalars(left, 0.0)
        if type(left) is Affine:
            intercept = left.intercept * right
            slope = left.slope * right
            magnitude = abs(right)
            if magnitude == 1.0:  # this product adds no rounding error
                return Affine(context, intercept, slope, left.intercept_error, left.slope_error)
            intercept_error = left.intercept_error * magnitude
            slope_error = left.slope_error * magnitude
            return _create_affine(context, intercept, slope, intercept_error, slope_error)
    power_type = _get_common_power_type(left, right)
    if power_type is not None:
        left_scale, left_rate = _get_scale_and_rate(left)
        right_scale, right_rate = _get_scale_and_rate(right)
        return _create_power(power_type, context, left_scale * right_scale, left_rate + right_rate)
    left_numerator, left_denominator = _convert_to_fraction(left, "a product")
    right_numerator, right_denominator = _convert_to_fraction(right, "a product")
    numerator = multiply_polynomials(left_numerator, right_numerator)
    denominator = multiply_polynomials(left_denominator, right_denominator)
    return _create_ratio(context, numerator, denominator)


def _divide_scalars(left: Scalar, right: Scalar) -> Scalar:
    """Return `left / right`, where at least one operand is a function of the traced parameter rho.

    The context records the interval of rho on which the denominator keeps its sign. At a pole, this
    raises `ZeroDivisionError`.
    """
    if type(left) is float and left:
        if math.isinf(left):
            assert isinstance(right, Traced)
            return _multiply_scalars(right, left)
        if type(right) is Power:
            return _create_power(Power, right.context, left / right.scale, -right.rate)
        if type(right) is Affine:
            signed_value = right.context.decide_line_sign(
                right.intercept, right.slope, right.intercept_error, right.slope_error
            )
            sign = signed_value / abs(signed_value)
            return Ratio(
                right.context, (sign * left,), (sign * right.intercept, sign * right.slope)
            )
    if type(left) is Affine and type(right) is float and right:
        return _create_affine(
            left.context,
            left.intercept / right,
            left.slope / right,
            left.intercept_error / abs(right),
            left.slope_error / abs(right),
        )
    context = _get_context(left, right)
    power_type = _get_common_power_type(left, right)
    if power_type is not None:
        left_scale, left_rate = _get_scale_and_rate(left)
        right_scale, right_rate = _get_scale_and_rate(right)
        return _create_power(power_type, context, left_scale / right_scale, left_rate - right_rate)
    left_numerator, left_denominator = _convert_to_fraction(left, "a quotient")
    right_numerator, right_denominator = _convert_to_fraction(right, "a quotient")
    numerator = multiply_polynomials(left_numerator, right_denominator)
    denominator = multiply_polynomials(left_denominator, right_numerator)
    # A denominator is made positive on the run's interval, so that comparisons can cross-multiply.
    signed_value = context.decide_polynomial_sign(denominator, denominator)
    sign_polynomial = (signed_value / abs(signed_value),)
    return _create_ratio(
        context,
        multiply_polynomials(numerator, sign_polynomial),
        multiply_polynomials(denominator, sign_polynomial),
    )


def _exponentiate_scalars(base: Scalar, exponent: Scalar) -> Scalar:
    """Return `base ** exponent`, or raise `TraceError` if no traced form can represent it.

    The supported cases are a nonnegative constant to the power `a + b * rho` or `a + b / rho`, a
    `Power` to a constant power, and any traced number to a small integer power.
    """
    if type(base) is float and type(exponent) is Affine and base >= 0.0:
        if not base:
            power_of_zero: float = base ** _compare_scalars(exponent, 0.0)
            return power_of_zero
        scale = base**exponent.intercept
        if scale < _MIN_POWER_SCALE:
            exponent.context.raise_unsupported("a power that underflows at rho = 0")
        return _create_power(Power, exponent.context, scale, exponent.slope * log2(base))
    context = _get_context(base, exponent)
    if type(base) is float and base > 0.0 and type(exponent) is Ratio:
        inverse_terms = exponent.get_inverse_terms()
        if inverse_terms is not None:
            constant, rate = inverse_terms
            scale = base**constant
            if scale > _MIN_POWER_SCALE:
                return _create_power(InversePower, context, scale, rate * log2(base))
    if type(exponent) is float:
        if isinstance(base, Power) and (base.scale > 0 or exponent.is_integer()):
            return _create_power(type(base), context, base.scale**exponent, base.rate * exponent)
        if exponent.is_integer() and abs(exponent) <= _MAX_DEGREE:
            product: Scalar = 1.0
            for _ in range(int(abs(exponent))):
                product = product * base
            return product if exponent >= 0 else 1 / product
    context.raise_unsupported("this power: only a nonnegative constant can be raised to rho")


def _compare_scalars(left: Traced, right: Scalar) -> float:
    """Return a number with the sign of `left - right`, or NaN if they are unordered.

    `left` is a function of the parameter rho, and is compared at `left.context.rho`. That context
    records the interval of rho on which the sign stays the same.
    """
    context = left.context
    if type(right) is float:
        if not math.isfinite(right):
            reject_nan(context, right)
            return -right
        if type(left) is Affine:
            if (
                not right
                and left.intercept_error == abs(left.intercept)
                and left.slope_error == abs(left.slope)
            ):
                # `left` was rounded only once, which preserves its sign.
                return context.decide_line_sign(left.intercept, left.slope, 0.0, 0.0)
            return context.decide_line_sign(
                left.intercept - right, left.slope, left.intercept_error, left.slope_error
            )
        if isinstance(left, Power):
            if right * left.order_class > 0:
                return _compare_lines(left, type(left)(context, right, 0.0))
            return left.order_class  # the signs differ
    elif isinstance(right, Traced) and left.order_class == right.order_class:
        return _compare_lines(left, right)
    elif type(left) is type(right) and isinstance(left, Power):
        return left.order_class  # the signs differ
    return _compare_fractions(left, right)


def _compare_fractions(left: Traced, right: Scalar) -> float:
    """Return a number with the sign of `left - right`, by cross-multiplying their polynomials.

    They are rational functions of the parameter rho, compared at `left.context.rho`. That context
    records the interval of rho on which the sign stays the same.
    """
    left_numerator, left_denominator = _convert_to_fraction(left, "a comparison")
    right_numerator, right_denominator = _convert_to_fraction(right, "a comparison")
    if left is right:
        return 0.0
    left_product = multiply_polynomials(left_numerator, right_denominator)
    right_product = multiply_polynomials(right_numerator, left_denominator)
    difference = add_polynomials(left_product, right_product, -1.0)
    magnitudes = add_polynomials(
        get_absolute_terms(left_product), get_absolute_terms(right_product)
    )
    return left.context.decide_polynomial_sign(difference, magnitudes)


def _compare_lines(left: Traced, right: Traced) -> float:
    """Return a number with the sign of `left - right` at the traced value of the parameter rho.

    Both have one `order_class`, so they are ordered like their lines `intercept + slope * rho`.
    Their context records where those cross. Numbers from different contexts give NaN.
    """
    if left is right:
        return 0.0
    if left.context is not right.context:
        return math.nan
    intercept = left.intercept - right.intercept
    slope = left.slope - right.slope
    if not intercept and not slope and type(left) is Power and type(right) is Power:
        # Different scales may have the same rounded logarithm, so use their relative difference.
        intercept = math.ldexp(left.scale - right.scale, -math.frexp(left.scale)[1])
    return left.context.decide_line_sign(
        intercept,
        slope,
        left.intercept_error + right.intercept_error,
        left.slope_error + right.slope_error,
    )


def _compare_in_low_precision(left: Traced, right: np.floating[Any]) -> int:
    """Return the sign of `left - right` at rho, with `left` rounded to the type of `right`.

    numpy compares a float with a float16 or float32 in that way, so a range of floats is equal.
    `left` is a function of the parameter rho, whose traced value is `left.context.rho`.
    """
    lower_midpoint = (float(right) + float(np.nextafter(right, -np.inf))) / 2
    upper_midpoint = (float(right) + float(np.nextafter(right, np.inf))) / 2
    if _compare_scalars(left, lower_midpoint) < 0:
        return -1
    if _compare_scalars(left, upper_midpoint) > 0:
        return 1
    return 0


def _create_comparison_method(name: str) -> BinaryMethod:
    """Return a comparison method of `Traced` that accepts any operand, for a `name` like "lt"."""
    relation = getattr(operator, name)

    def evaluate_relation(left: Traced, right: Scalar | np.floating[Any]) -> object:
        """Return whether the comparison holds at rho: a `np.bool_` if `right` is a numpy float."""
        if not isinstance(right, np.floating):
            return relation(_compare_scalars(left, right), 0)
        if type(right) is np.float64 or not abs(right) < np.finfo(right).max:
            return np.bool_(relation(_compare_scalars(left, float(right)), 0))
        return np.bool_(relation(_compare_in_low_precision(left, right), 0))

    return create_binary_method(name, evaluate_relation, (np.float16, np.float32, np.float64))


class Traced:
    """A number that is a function of rho, and that the user's code handles as a float.

    Numbers of one `order_class` are in the same order as their lines `intercept + slope * rho`.
    Rounding moves such a line by at most `intercept_error + slope_error * abs(rho)`, in units of
    `ROUNDING_UNIT`.
    """

    __slots__ = (
        "cache",
        "cache_key",
        "context",
        "intercept",
        "intercept_error",
        "order_class",
        "slope",
        "slope_error",
        "squared_slope_tolerance",
    )
    __array_priority__ = 1000  # numpy's scalars and arrays then defer to the reflected operators

    context: TraceContext
    cache: ResultCache
    #: Identifies this number in the caches of others. It is None if memoisation is off.
    cache_key: object
    #: NaN, which equals no class, if the number is not ordered like a line.
    order_class: float
    intercept: float
    slope: float
    intercept_error: float
    slope_error: float
    #: A squared difference of slopes below this may be only rounding error.
    squared_slope_tolerance: float

    @property  # type: ignore[misc]  # `object.__class__` is writable
    def __class__(self) -> type:
        """Return `float` during a run, so that `isinstance(rho, float)` is true."""
        return type(self) if math.isnan(self.context.rho) else float

    def evaluate_at_rho(self) -> float:
        """Return this number as a float, at the parameter's traced value `context.rho`."""
        raise NotImplementedError

    def _get_coefficients(self) -> tuple[object, object]:
        """Return the two coefficients or polynomials that define this number."""
        raise NotImplementedError

    __add__ = create_arithmetic_method("add", _add_scalars)
    __radd__ = __add__
    __sub__ = create_arithmetic_method("sub", _subtract_scalars)
    __rsub__ = create_arithmetic_method("rsub", _subtract_scalars)
    __mul__ = create_arithmetic_method("mul", _multiply_scalars)
    __rmul__ = __mul__
    __truediv__ = create_arithmetic_method("truediv", _divide_scalars)
    __rtruediv__ = create_arithmetic_method("rtruediv", _divide_scalars)
    __pow__ = create_arithmetic_method("pow", _exponentiate_scalars)
    __rpow__ = create_arithmetic_method("rpow", _exponentiate_scalars)

    # These accept any operand. The methods below add fast paths for two numbers of one type.
    _is_less = _create_comparison_method("lt")
    _is_less_or_equal = _create_comparison_method("le")
    _is_greater = _create_comparison_method("gt")
    _is_greater_or_equal = _create_comparison_method("ge")
    _is_equal = _create_comparison_method("eq")
    __ne__ = _create_comparison_method("ne")

    def __lt__(self, other: Any) -> Any:
        """Return whether `self < other` at `context.rho`, the traced value of the parameter.

        The context records the nearest values of rho at which the answer changes. A traced sort
        spends nearly all its time here, so a crossing too distant to matter needs no call.
        """
        try:
            if self.order_class == other.order_class:
                slope = self.slope - other.slope
                if slope * slope > self.squared_slope_tolerance:
                    crossing = (other.intercept - self.intercept) / slope
                    if crossing > self.context.window_right:
                        return slope > 0.0
                    if crossing < self.context.window_left:
                        return slope < 0.0
                return _compare_lines(self, other) < 0.0
        except AttributeError:  # `other` is not a traced number
            pass
        return self._is_less(other)

    def __gt__(self, other: Any) -> Any:
        return other < self if type(other) is type(self) else self._is_greater(other)

    def __le__(self, other: Any) -> Any:
        return not other < self if type(other) is type(self) else self._is_less_or_equal(other)

    def __ge__(self, other: Any) -> Any:
        return not self < other if type(other) is type(self) else self._is_greater_or_equal(other)

    def __eq__(self, other: Any) -> Any:
        """Return whether `self == other` at `context.rho`, the traced value of the parameter.

        The context records where they cross. A heap of tuples calls this before each `<`.
        """
        if type(other) is type(self) and self.order_class == other.order_class:
            return _compare_lines(self, other) == 0.0
        return self._is_equal(other)

    def __bool__(self) -> bool:
        return _compare_scalars(self, 0.0) != 0

    def __float__(self) -> NoReturn:
        self.context.raise_unsupported(
            "a conversion to float",
            "It comes from float(), compiled code, math.exp or the like (write np.exp), or storing "
            "a score in a float array: make such a table with dtype=object, or of lists. If that "
            "table finds a true optimum, envelope() needs no change to it, and is far faster",
        )

    __int__ = create_unsupported_method("a conversion to int")
    __index__ = __int__
    __trunc__ = __int__
    __round__ = create_unsupported_method("round()")
    __floor__ = create_unsupported_method("floor()")
    __ceil__ = create_unsupported_method("ceil()")
    __floordiv__ = create_unsupported_method("the operators // and %")
    __rfloordiv__ = __floordiv__
    __mod__ = __floordiv__
    __rmod__ = __floordiv__
    __hash__ = create_unsupported_method("hashing (for a dict key, a cache or compiled code)")
    __reduce_ex__ = create_unsupported_method("pickling (for a cache or another process)")

    def __neg__(self) -> Scalar:
        negated: Scalar = self * -1.0
        return negated

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Scalar:
        return -self if self < 0 else self

    def __copy__(self, memo: object = None) -> Self:
        """Return `self`, because a copy must narrow the interval of the same context."""
        return self

    __deepcopy__ = __copy__

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        """Return text that differs in each run, so that a cache keyed by it has no stale hits."""
        self.context.has_formatted_number = True
        digest = hash((*self._get_coefficients(), self.context.run_id))
        return f"<a number that depends on rho, {digest:x}>"

    def exp(self) -> Scalar:
        """Return `e ** self`. numpy calls a method of this name for `np.exp`."""
        power: Scalar = math.e**self
        return power

    def log(self) -> Scalar:
        """Return the natural logarithm of a positive `Power`. numpy calls this for `np.log`."""
        if not isinstance(self, Power) or self.scale < 0:
            self.context.raise_unsupported("the logarithm of anything but a positive power")
        log_scale = math.log(self.scale)
        natural_rate = self.rate * math.log(2)
        if type(self) is InversePower:
            return _create_ratio(self.context, (natural_rate, log_scale), (0.0, 1.0))
        return _create_affine(
            self.context, log_scale, natural_rate, self.intercept_error, self.slope_error
        )

    def sqrt(self) -> Scalar:
        """Return `self ** 0.5`. numpy calls a method of this name for `np.sqrt`."""
        root: Scalar = self**0.5
        return root


class Affine(Traced):
    """The number `intercept + slope * rho`, with bounds on both coefficients' rounding errors."""

    __slots__ = ()

    def __init__(
        self,
        context: TraceContext,
        intercept: float,
        slope: float,
        intercept_error: float,
        slope_error: float,
    ) -> None:
        self.context = context
        self.cache = EMPTY_CACHE
        self.cache_key = None
        self.order_class = _AFFINE_CLASS
        self.intercept = intercept
        self.slope = slope
        self.intercept_error = intercept_error
        self.slope_error = slope_error
        self.squared_slope_tolerance = _SQUARED_SLOPE_TOLERANCE * slope_error * slope_error

    def evaluate_at_rho(self) -> float:
        """Return this number as a float, at the parameter's traced value `context.rho`."""
        return self.intercept + self.slope * self.context.rho

    def _get_coefficients(self) -> tuple[float, float]:
        return self.intercept, self.slope


class Power(Traced):
    """The number `scale * 2 ** (rate * rho)`. Its line is its base-2 logarithm, with its sign."""

    __slots__ = ("rate", "scale")

    def __init__(self, context: TraceContext, scale: float, rate: float) -> None:
        self.context = context
        self.cache = EMPTY_CACHE
        self.cache_key = None
        self.scale = scale
        self.rate = rate
        if scale > 0.0:
            self.order_class = _POWER_CLASS
            self.intercept = log2(scale)
            self.slope = rate
        else:
            self.order_class = -_POWER_CLASS
            self.intercept = -log2(-scale)
            self.slope = -rate
        self.intercept_error = _POWER_SCALE_ROUNDINGS + abs(self.intercept)
        self.slope_error = _POWER_RATE_ROUNDINGS * abs(rate)
        self.squared_slope_tolerance = _SQUARED_SLOPE_TOLERANCE * rate * rate

    def evaluate_at_rho(self) -> float:
        """Return this number at the parameter's traced value, with the exponent capped."""
        power: float = 2.0 ** min(self.rate * self.context.rho, _MAX_EXPONENT)
        return self.scale * power

    def _get_coefficients(self) -> tuple[float, float]:
        return self.scale, self.rate


class InversePower(Power):
    """The number `scale * 2 ** (rate / rho)` for rho > 0. Its line is rho times its logarithm."""

    __slots__ = ()

    def __init__(self, context: TraceContext, scale: float, rate: float) -> None:
        super().__init__(context, scale, rate)
        self.order_class *= _INVERSE_POWER_CLASS
        # Multiplying a line in 1 / rho by rho swaps its two coefficients.
        self.intercept, self.slope = self.slope, self.intercept
        self.intercept_error, self.slope_error = self.slope_error, self.intercept_error
        self.squared_slope_tolerance = _SQUARED_SLOPE_TOLERANCE * self.slope_error**2

    def evaluate_at_rho(self) -> float:
        """Return this number at the parameter's traced value, with the exponent capped."""
        power: float = 2.0 ** min(self.rate * (1 / self.context.rho), _MAX_EXPONENT)
        return self.scale * power


class Ratio(Traced):
    """A quotient of two polynomials in rho, with a positive denominator around the traced rho."""

    # The names `numerator` and `denominator` would make `statistics` treat this as a fraction.
    __slots__ = ("denominator_terms", "numerator_terms")

    def __init__(
        self, context: TraceContext, numerator: Polynomial, denominator: Polynomial
    ) -> None:
        self.context = context
        self.cache = EMPTY_CACHE
        self.cache_key = None
        self.numerator_terms = numerator
        self.denominator_terms = denominator
        self.order_class = math.nan
        if len(numerator) == 1 and len(denominator) == 2:
            # A constant over a line is ordered like its negated reciprocal, which is a line.
            self.order_class = math.copysign(_RECIPROCAL_CLASS, numerator[0])
            self.intercept = -denominator[0] / numerator[0]
            self.slope = -denominator[1] / numerator[0]
            self.intercept_error = _RATIO_ROUNDINGS * abs(self.intercept)
            self.slope_error = _RATIO_ROUNDINGS * abs(self.slope)
            self.squared_slope_tolerance = _SQUARED_SLOPE_TOLERANCE * self.slope * self.slope

    def evaluate_at_rho(self) -> float:
        """Return this number as a float, at the parameter's traced value `context.rho`."""
        rho = self.context.rho
        numerator = evaluate_polynomial(self.numerator_terms, rho)
        return numerator / evaluate_polynomial(self.denominator_terms, rho)

    def _get_coefficients(self) -> tuple[Polynomial, Polynomial]:
        return self.numerator_terms, self.denominator_terms

    def get_inverse_terms(self) -> tuple[float, float] | None:
        """Return `(constant, rate)` if this is `constant + rate / rho` with rho > 0, else None."""
        numerator = self.numerator_terms
        denominator = self.denominator_terms
        if len(numerator) > 2 or len(denominator) != 2 or denominator[0] or denominator[1] < 0:
            return None
        return sum(numerator[1:]) / denominator[1], numerator[0] / denominator[1]


TRACED_TYPES.update([Affine, Power, InversePower, Ratio])
