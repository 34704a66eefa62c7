"""Builds the operator methods of traced numbers from the scalar rules in `numbers`.

A method converts its operand to a float, or dispatches it as an array. Successive runs repeat most
of their arithmetic, so arithmetic methods also memoise their results.
"""

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dispersion._typing import Array
from dispersion._validation import TraceError
from dispersion.tracing.context import TraceContext

if TYPE_CHECKING:
    from dispersion.tracing.numbers import Scalar, Traced

# The operand comes from the user's code, and the result is a scalar or an array accordingly.
type BinaryMethod = Callable[[Traced, Any], Any]
# For each of `_ARITHMETIC_NAMES`, a number's results by constant operand or by operand `cache_key`.
type ResultCache = tuple[dict[object, Scalar], ...]

TRACED_TYPES: set[type] = set()  # the subclasses of `Traced`, which `numbers` registers
COMMON_CONSTANT_TYPES = frozenset([float, int, np.float64, np.int64])
_CONSTANT_TYPES = (float, int, np.bool_, Real)
_ARITHMETIC_NAMES = ("add", "mul", "sub", "rsub", "truediv", "rtruediv", "pow", "rpow")
# All numbers without memoisation share this cache, and nothing writes to it.
EMPTY_CACHE: ResultCache = ({},) * len(_ARITHMETIC_NAMES)


def enable_memoization(number: Traced) -> None:
    """Give `number` its own cache of arithmetic results, and a key for other numbers' caches."""
    number.cache = tuple(map(dict.copy, EMPTY_CACHE))
    number.cache_key = object()


def reshape_like(flat_values: Array, template: Array) -> Array:
    """Return the 1-D `flat_values` in the shape and memory order of `template`.

    The memory order decides whether later operations, such as `ravel`, return views or copies.
    """
    if template.flags.c_contiguous:
        return flat_values.reshape(template.shape)
    result = np.empty_like(template, flat_values.dtype)
    result[...] = flat_values.reshape(template.shape)
    return result


def reject_nan(context: TraceContext, number: object) -> None:
    """Raise `TraceError` if `number` is NaN while arrays are traced element by element."""
    if not context.array_operator and type(number) not in TRACED_TYPES and number != number:
        context.raise_unsupported(
            "NaN in an array of scalars, where numpy orders it differently", "Use np.inf"
        )


def create_unsupported_method(operation: str) -> Callable[..., NoReturn]:
    """Return a method for `Traced` that always raises a `TraceError` that names `operation`."""

    def raise_unsupported(self: Traced, *_: object) -> NoReturn:
        self.context.raise_unsupported(operation)

    return raise_unsupported


def _apply_elementwise(
    name: str, number: Traced, array: Array, preserved_types: tuple[type, ...]
) -> Any:
    """Return the results of `number.__<name>__` on each element of `array`, in the same shape.

    The result has dtype object if any element is traced, and is a scalar if `array` is 0-D.
    Elements become Python numbers, unless their type is in `preserved_types` and below 64 bits.
    """
    flat_array = array.ravel()
    if flat_array.dtype.kind == "f" and np.isnan(flat_array).any():
        reject_nan(number.context, math.nan)
    is_low_precision = array.dtype in preserved_types and array.itemsize < 8
    elements = flat_array if is_low_precision else flat_array.tolist()
    results = list(map(getattr(number, f"__{name}__"), elements))
    result_type: type = object
    if results and TRACED_TYPES.isdisjoint(map(type, results)):
        result_type = type(results[0])
    return reshape_like(np.fromiter(results, result_type), array)[()]


def create_binary_method(
    name: str, scalar_rule: Callable[[Any, Any], object], preserved_types: tuple[type, ...] = ()
) -> BinaryMethod:
    """Return the method `__<name>__` of `Traced`, which calls `scalar_rule(left, right)`.

    The method accepts a traced number, an array or a constant. It converts a constant to a float,
    unless that is an instance of `preserved_types`. A `name` such as "rsub" swaps the operands.
    """
    is_reflected = name.startswith("r")

    def apply_operator(self: Traced, other: Any) -> Any:
        """Return the operator's result for a number or array `other`, or else `NotImplemented`."""
        if type(other) not in TRACED_TYPES:
            if isinstance(other, np.ndarray):
                if self.context.array_operator and other.ndim and other.size:
                    return self.context.array_operator(name, self, other)
                return _apply_elementwise(name, self, other, preserved_types)
            if not isinstance(other, _CONSTANT_TYPES):
                return NotImplemented
            if not isinstance(other, preserved_types):
                other = float(other)
        return scalar_rule(other, self) if is_reflected else scalar_rule(self, other)

    return apply_operator


def _apply_untraced(name: str, left: Any, right: Any) -> float:
    """Return the operator `name`, such as "mul", of two floats or traced numbers, as a float.

    Traced operands are evaluated at the parameter's current value, so a failed run can finish.
    """
    left_value = left if type(left) is float else left.evaluate_at_rho()
    right_value = right if type(right) is float else right.evaluate_at_rho()
    result: float = getattr(operator, name.removeprefix("r"))(left_value, right_value)
    return result


def create_arithmetic_method(name: str, scalar_rule: Callable[[Any, Any], Scalar]) -> BinaryMethod:
    """Return the method `__<name>__` of `Traced`, which memoises `scalar_rule(left, right)`.

    A result is memoised only if it is valid on the whole domain.
    """
    apply_without_cache = create_binary_method(name, scalar_rule)
    cache_index = _ARITHMETIC_NAMES.index(name)
    is_reflected = name.startswith("r")

    def compute_and_memoize(self: Traced, other: Scalar, other_key: object) -> Scalar:
        """Apply the operator to `self` and `other`, functions of the parameter rho or constants.

        A result that holds for all rho is cached on `self` under `other_key`, which identifies
        `other` and is None if that is not memoised.
        """
        context = self.context
        branch_count = context.branch_count
        left = other if is_reflected else self
        right = self if is_reflected else other
        # numpy's product of object matrices corrupts memory if an element raises. So after a
        # failure the run continues with floats, and the tracer raises the error at its end.
        if context.failure:
            return _apply_untraced(name, left, right)
        try:
            reject_nan(context, other)
            result = scalar_rule(left, right)
            reject_nan(context, result)
        except TraceError:
            return _apply_untraced(name, left, right)
        holds_on_domain = context.branch_count == branch_count
        if context.cache_capacity and holds_on_domain and self.cache_key and other_key is not None:
            if type(result) in TRACED_TYPES:
                enable_memoization(result)  # type: ignore[arg-type]  # it is not a float
            self.cache[cache_index][other_key] = result
            context.cache_capacity -= 1
        return result

    def apply_with_cache(self: Traced, other: Any) -> Any:
        """Return the operator's result for `other`, from the cache of `self` where possible."""
        if type(other) in COMMON_CONSTANT_TYPES:
            result = self.cache[cache_index].get(other)
            return compute_and_memoize(self, float(other), other) if result is None else result
        if type(other) in TRACED_TYPES:
            result = self.cache[cache_index].get(other.cache_key)
            return compute_and_memoize(self, other, other.cache_key) if result is None else result
        return apply_without_cache(self, other)

    return apply_with_cache
