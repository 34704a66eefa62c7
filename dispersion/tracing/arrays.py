"""Arrays that depend on rho, stored as two float arrays of coefficients.

For a function or a form that is not supported here, the tracer falls back to object arrays of
traced scalars, which support more and are far slower. An unsupported argument raises `TraceError`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dispersion._typing import Array
from dispersion.tracing import ordering
from dispersion.tracing.array_arithmetic import (
    RELATIONS,
    UFUNC_RULES,
    ArrayRule,
    multiply_line_by_array,
    multiply_matrices,
    select_where,
)
from dispersion.tracing.coefficients import (
    AFFINE_FORM,
    Coefficients,
    FloatOrArray,
    convert_to_coefficients,
    convert_to_scalar,
    get_common_form,
)
from dispersion.tracing.context import TraceContext
from dispersion.tracing.numbers import Affine, Scalar, Traced

# What an operation gives to the user's code.
type ArrayResult = TracedArray | Array | Scalar

_OPERATOR_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_SUMMING_FUNCTIONS = ("cumsum", "diff", "mean", "sum", "trace")
_JOINING_FUNCTIONS = ("column_stack", "concatenate", "hstack", "stack", "vstack")
_SHAPE_FUNCTIONS = ("ndim", "shape", "size", "triu_indices_from")
# The supported functions and methods, and their parameters after the array, in numpy's order. A
# parameter with the prefix "-" is unsupported, and is listed only for its position.
_SIGNATURES: dict[tuple[str, ...], tuple[str, ...]] = {
    ("copy", "flatten", "ravel"): ("-order",),
    # As methods, these also take any number of sizes or axes.
    ("reshape", "transpose"): ("shape", "newshape", "axes"),
    ("expand_dims", "flip", "squeeze"): ("axis",),
    ("diag", "tril", "triu", "triu_indices_from"): ("k",),
    ("diagonal", "trace"): ("offset", "axis1", "axis2", "-dtype"),
    ("delete",): ("obj", "axis"),
    ("repeat",): ("repeats", "axis"),
    ("roll",): ("shift", "axis"),
    ("take", "take_along_axis"): ("indices", "axis", "-out", "mode"),
    ("tile",): ("reps",),
    ("diff",): ("n", "axis", "-prepend"),
    ("cumsum", "mean", "sum"): ("axis", "-dtype", "-out", "keepdims"),
    ordering.EXTREMUM_NAMES: ("axis", "-out", "keepdims"),
    ("argsort", "sort"): ("axis", "kind", "-order", "stable"),
    ("argpartition",): ("kth", "axis", "-kind"),
    _JOINING_FUNCTIONS: ("axis", "-out"),
    ("clip",): ("a_min", "a_max", "-out", "min", "max"),
    ("where",): ("x", "y"),
    ("dot",): ("b", "-out"),
    ("fill_diagonal",): ("val", "wrap"),
    ("ndim", "shape", "size"): ("axis",),
    ("empty_like", "ones_like", "zeros_like"): ("dtype", "-order", "shape"),
    ("full_like",): ("fill_value", "dtype", "-order", "shape"),
}
_PARAMETERS_BY_FUNCTION = {
    name: parameters for names, parameters in _SIGNATURES.items() for name in names
}


def _check_call_supported(
    context: TraceContext, name: str, arguments: Sequence[Any], options: dict[str, Any]
) -> None:
    """Raise `TraceError` unless `_SIGNATURES` lists the numpy function `name` and its arguments.

    `arguments` are the positional ones after the array, and `options` are the keyword ones.
    """
    if name == "nan_to_num":  # on an object array it would do nothing, so there is no fallback
        context.raise_unsupported("np.nan_to_num", "Use np.where")
    if name not in _PARAMETERS_BY_FUNCTION:
        context.fall_back_to_scalars(f"{name} on an array")
    if not arguments and not options:
        return
    parameters = _PARAMETERS_BY_FUNCTION[name]
    for parameter, value in [*zip(parameters, arguments, strict=False), *options.items()]:
        if value is not None and (parameter.startswith("-") or parameter not in parameters):
            context.raise_unsupported(f"the argument `{parameter.lstrip('-')}` of {name}")


def _wrap_result(context: TraceContext, result: Coefficients | Array) -> ArrayResult:
    """Return an array operation's `result` in the form that the user's code receives.

    `Coefficients`, which describe functions of the parameter rho, become a `TracedArray` or a
    scalar in `context`. An ordinary array, such as a mask or indices, is unchanged.
    """
    if not isinstance(result, Coefficients):
        return result
    constants, rates, form = result
    if type(constants) is not np.ndarray or not constants.ndim:
        return convert_to_scalar(result, context)
    if (
        type(rates) is not np.ndarray
        or rates.shape != constants.shape
        or rates.strides != constants.strides
    ):
        # With equal strides, an operation returns views of both arrays or copies of both.
        result = Coefficients(constants, np.full_like(constants, rates), form)
    return TracedArray(context, result)


def _apply_rule(
    context: TraceContext, rule: ArrayRule, *operands: Any, **options: Any
) -> ArrayResult:
    """Apply a numpy operation to `operands` that may depend on the traced parameter rho.

    `rule(context, *coefficients, **options)` implements it on each operand's `(constant, rate,
    form)`. The result is a traced array or scalar, or an ordinary one such as a mask.
    """
    coefficients = [
        operand.coefficients
        if type(operand) is TracedArray
        else convert_to_coefficients(operand, context)
        for operand in operands
    ]
    return _wrap_result(context, rule(context, *coefficients, **options))


def _create_operator_method(
    ufunc: np.ufunc, is_reflected: bool = False
) -> Callable[[TracedArray, Any], ArrayResult]:
    """Return a method of `TracedArray` for the binary `ufunc`, with swapped operands if reflected.

    The method bypasses numpy's dispatch, which would cost as much as a small sum.
    """
    rule = UFUNC_RULES[ufunc]
    if is_reflected:
        return lambda self, other: _apply_rule(self.context, rule, other, self)
    return lambda self, other: _apply_rule(self.context, rule, self, other)


def _join_arrays(
    context: TraceContext, *parts: Coefficients, join: Callable[[list[Array]], Array]
) -> Coefficients:
    """Join `parts`, arrays of functions of rho, by a function `join` such as `np.concatenate`."""
    constants = join([part.constant for part in parts])
    rates = join([np.broadcast_to(part.rate, np.shape(part.constant)) for part in parts])
    return Coefficients(constants, rates, get_common_form(context, *parts))


class TracedArray(NDArrayOperatorsMixin):
    """An array of scores of one `FunctionForm`, which the user's code handles as a float array."""

    __slots__ = ("coefficients", "context", "has_exact_sign")

    __add__ = _create_operator_method(np.add)
    __radd__ = __add__
    __sub__ = _create_operator_method(np.subtract)
    __rsub__ = _create_operator_method(np.subtract, is_reflected=True)
    __mul__ = _create_operator_method(np.multiply)
    __rmul__ = __mul__
    __truediv__ = _create_operator_method(np.divide)

    def __init__(self, context: TraceContext, coefficients: Coefficients) -> None:
        self.context = context
        self.coefficients = coefficients
        #: Whether the scores were rounded only once, which preserves their signs.
        self.has_exact_sign = False

    @property  # type: ignore[misc]  # `object.__class__` is writable
    def __class__(self) -> type:
        """Return `np.ndarray`, so that `isinstance` gives what it does in a direct evaluation."""
        return np.ndarray

    def _map_coefficients(self, function: Callable[[Array], FloatOrArray]) -> ArrayResult:
        """Return `function(self)`, for a `function` that is linear or only rearranges elements.

        It is applied separately to the elements' constants and to their rates of change with rho.
        """
        constants, rates, form = self.coefficients
        return _wrap_result(self.context, Coefficients(function(constants), function(rates), form))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Return `ufunc(*inputs)` by its rule in `UFUNC_RULES`. This is numpy's override hook."""
        context = self.context
        if method != "__call__" or ufunc not in UFUNC_RULES:
            context.fall_back_to_scalars(f"np.{ufunc.__name__} on an array")
        is_in_place = "out" in options and options["out"][0] is inputs[0]  # as in `scores *= 2`
        if is_in_place:
            del options["out"]
        if options:
            parameter = next(iter(options))
            context.raise_unsupported(f"the argument `{parameter}` of np.{ufunc.__name__}")
        result: ArrayResult
        if self.has_exact_sign and ufunc in RELATIONS and np.isscalar(inputs[1]) and not inputs[1]:
            signs = ordering.compute_difference_signs(
                context, self.coefficients, Coefficients(0.0), roundings=0.0
            )
            result = ufunc(signs, 0)
        else:
            result = _apply_rule(context, UFUNC_RULES[ufunc], *inputs)
        if not is_in_place:
            return result
        inputs[0][...] = result
        return inputs[0]

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any],
        options: dict[str, Any],
    ) -> Any:
        """Return the traced `function(*arguments, **options)`. This is numpy's override hook."""
        context = self.context
        name = function.__name__
        if function.__module__ != "numpy":  # such as np.linalg.trace
            context.fall_back_to_scalars(f"{name} on an array")
        first: Any = arguments[0] if arguments else None
        others = arguments[1:]
        if first is self and name not in ("dot", "where") and name not in _JOINING_FUNCTIONS:
            return self._call_function(name, function, *others, **options)
        _check_call_supported(context, name, others, options)
        if name == "where" and type(first) is not TracedArray:
            return _apply_rule(context, select_where, *others, condition=first)
        if name == "dot" and len(others) == 1 and {np.ndim(first), np.ndim(others[0])} <= {1, 2}:
            return _apply_rule(context, multiply_matrices, *arguments)
        if name not in _JOINING_FUNCTIONS:
            context.fall_back_to_scalars(f"np.{name} on an array")
        return _apply_rule(
            context, _join_arrays, *first, join=lambda parts: function(parts, *others, **options)
        )

    def _call_function(
        self, name: str, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """Return `function(self, *arguments, **options)`, for numpy's function or method `name`."""
        context = self.context
        scores = self.coefficients
        _check_call_supported(context, name, arguments, options)
        if name in ordering.ORDERING_FUNCTIONS:
            result = ordering.ORDERING_FUNCTIONS[name](context, scores, *arguments, **options)
            return _wrap_result(context, result)
        if name == "clip" and len(arguments) == 2 and not options:
            low, high = arguments
            clipped = self.copy() if low is None else np.maximum(self, low)
            return clipped if high is None else np.minimum(clipped, high)
        if name == "fill_diagonal" and arguments:
            self._assign_coefficients(
                lambda target, source: function(target, source, *arguments[1:], **options),
                arguments[0],
            )
            return None
        has_traced_argument = any(
            type(argument) is TracedArray or isinstance(argument, Traced)
            for argument in (*arguments, *options.values())
        )
        sums_powers = name in _SUMMING_FUNCTIONS and (scores.form or AFFINE_FORM).is_power
        if has_traced_argument or sums_powers or name in ("clip", "dot", "fill_diagonal"):
            context.fall_back_to_scalars(f"{name} on an array")
        if name in _SHAPE_FUNCTIONS:
            return function(scores.constant, *arguments, **options)
        if name.endswith("_like"):
            new_array = function(scores.constant, *arguments, **options)
            if new_array.dtype != float:
                return new_array
            # The user's code may store scores in a new float array, so that is traced too.
            return _wrap_result(context, Coefficients(new_array, 0.0, scores.form))
        return self._map_coefficients(lambda array: function(array, *arguments, **options))

    def __getattr__(self, name: str) -> Any:
        """Return the traced equivalent of the attribute or method `name` of `np.ndarray`."""
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.coefficients.constant, name)
        if name == "T":
            return self._map_coefficients(np.transpose)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        # Unlike `np.sort`, the method `sort` works in place.
        if name == "sort" or name not in _PARAMETERS_BY_FUNCTION:
            self.context.fall_back_to_scalars(f"{name} on an array")
        return partial(self._call_function, name, getattr(np.ndarray, name))

    def __getitem__(self, index: Any) -> Any:
        constants, rates, form = self.coefficients
        return _wrap_result(self.context, Coefficients(constants[index], rates[index], form))

    def _assign_coefficients(
        self, assign: Callable[[Array, FloatOrArray], object], value: Any
    ) -> None:
        """Store the number or array `value` in this array, whose elements are functions of rho.

        `assign(target, source)` writes into a float array. It is called once for the constants, and
        once for the rates of change.
        """
        if type(value) is TracedArray:
            source = value.coefficients
        else:
            source = convert_to_coefficients(value, self.context)
        get_common_form(self.context, self.coefficients, source)  # raises if the forms differ
        assign(self.coefficients.constant, source.constant)
        assign(self.coefficients.rate, source.rate)
        self.has_exact_sign = False

    def __setitem__(self, index: Any, value: Any) -> None:
        self._assign_coefficients(lambda target, source: target.__setitem__(index, source), value)

    def __len__(self) -> int:
        return len(self.coefficients.constant)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def tolist(self) -> list[Any]:
        """Return the scores as nested lists of scalars, as `np.ndarray.tolist` does."""
        if self.ndim > 1:
            return [row.tolist() for row in self]
        return list(self)

    def _reject_conversion(self, *arguments: object, **options: object) -> NoReturn:
        """Abort the run, so that the tracer repeats it with object arrays that can be converted."""
        self.context.fall_back_to_scalars("a conversion of an array")

    __array__ = _reject_conversion
    __bool__ = _reject_conversion
    __float__ = _reject_conversion
    __repr__ = _reject_conversion
    __format__ = _reject_conversion
    __reduce_ex__ = _reject_conversion


def apply_array_operator(name: str, number: Traced, array: Array | TracedArray) -> ArrayResult:
    """Return `number.__<name>__(array)` for an operator `name` such as "mul", "rsub" or "lt".

    Arithmetic gives a `TracedArray`, and a comparison gives a Boolean array. `number` is a function
    of the parameter rho that is being traced.
    """
    ufunc = _OPERATOR_UFUNCS[name.removeprefix("r")]
    context = number.context
    if (
        ufunc is np.multiply
        and type(number) is Affine
        and type(array) is np.ndarray
        and array.dtype == float
    ):
        line = Coefficients(number.intercept, number.slope, AFFINE_FORM)
        return TracedArray(context, multiply_line_by_array(context, line, array))
    if ufunc in RELATIONS and not isinstance(array, TracedArray):
        return ordering.compare_with_threshold(getattr(operator, name), number, array)
    operands = (array, number) if name.startswith("r") else (number, array)
    result = _apply_rule(context, UFUNC_RULES[ufunc], *operands)
    if ufunc in (np.add, np.subtract) and type(number) is Affine and type(array) is np.ndarray:
        assert isinstance(result, TracedArray)
        result.has_exact_sign = not (number.intercept_error or number.slope_error)
    return result
