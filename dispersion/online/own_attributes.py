"""The attributes that a user or a user's subclass adds to a learner, and their form in a file."""

import itertools
import reprlib
from collections import defaultdict
from types import MemberDescriptorType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dispersion._typing import Array

_JSON_SCALAR_TYPES = (type(None), bool, int, float, str)
# A dict with one of these as its only key stands for an array or a numpy scalar in a file.
ARRAY_KEY = "array"
SCALAR_KEY = "scalar"


def get_attributes(instance: object) -> dict[str, Any]:
    """Return the attributes of `instance` by name, including those in `__slots__`."""
    state = object.__getstate__(instance)
    namespaces = state if isinstance(state, tuple) else (state,)
    attributes: dict[str, Any] = {}
    for namespace in namespaces:
        if namespace:
            attributes.update(namespace)
    return attributes


def set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    """Set `attributes` in the slots or the dict of `instance`, without running property setters."""
    for name, value in attributes.items():
        is_slot = isinstance(getattr(type(instance), name, None), MemberDescriptorType)
        if is_slot:
            object.__setattr__(instance, name, value)
        else:
            vars(instance)[name] = value


def encode_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return `attributes` as JSON values and arrays, from which they load exactly as they are.

    Raise `TypeError`, naming the attribute, if saving and loading would change one. That includes
    arrays that share memory, which would load as separate copies.
    """
    if _has_only_reserved_key(attributes):
        (name,) = attributes
        raise TypeError(
            f"the only attribute is called {name!r}, and in a file a dict with that single key "
            "stands for a numpy value; rename it"
        )
    encoder = _AttributeEncoder()
    encoded = {name: encoder.encode_value(value, name) for name, value in attributes.items()}
    encoder.require_disjoint_arrays()
    return encoded


def _has_only_reserved_key(mapping: dict[str, Any]) -> bool:
    """Return whether a file would read the dict `mapping` as an array or a numpy scalar."""
    return mapping.keys() in ({ARRAY_KEY}, {SCALAR_KEY})


def _is_storable_numpy_scalar(value: object) -> bool:
    """Return whether `value` is a numpy number, Boolean or string that JSON can hold exactly."""
    return (
        isinstance(value, np.number | np.bool_ | np.str_)
        and not isinstance(value, np.timedelta64)
        and type(value.item()) in _JSON_SCALAR_TYPES
    )


class _AttributeEncoder:
    """Records each list, dict and array that it visits, since a file cannot preserve aliasing."""

    def __init__(self) -> None:
        self._container_locations: dict[int, str] = {}  # by the `id` of a list or dict
        # By the `id` of their base: the writeable arrays, with their locations.
        self._views: dict[int, list[tuple[Array, str]]] = defaultdict(list)

    def encode_value(self, value: Any, location: str) -> Any:
        """Return `value` as JSON values and arrays, or raise `TypeError` if that would change it.

        `location` is the expression that names it in an error, such as "history[0]".
        """
        if type(value) in _JSON_SCALAR_TYPES:
            return value
        if _is_storable_numpy_scalar(value):
            return {SCALAR_KEY: [value.dtype.str, value.item()]}
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if value.flags.writeable:
                base = value if value.base is None else value.base
                self._views[id(base)].append((value, location))
            return value
        if type(value) is list:
            self._register_container(value, location)
            return [self.encode_value(item, f"{location}[{i}]") for i, item in enumerate(value)]
        if type(value) is dict and all(type(key) is str for key in value):
            self._register_container(value, location)
            if _has_only_reserved_key(value):
                raise TypeError(
                    f"{location} has the single key {next(iter(value))!r}, which is reserved"
                )
            return {
                key: self.encode_value(item, f"{location}[{key!r}]") for key, item in value.items()
            }
        raise TypeError(
            f"{location} is the {type(value).__name__} {reprlib.repr(value)}, which would need a "
            "pickle. Use numbers, strings, arrays, lists, and dicts with string keys"
        )

    def _register_container(self, container: object, location: str) -> None:
        """Record the `location` of a list or dict. Raise `TypeError` if it was visited before.

        `location` is the expression that names it in an error, such as "history[0]".
        """
        if id(container) in self._container_locations:
            raise _create_aliasing_error(self._container_locations[id(container)], location)
        self._container_locations[id(container)] = location

    def require_disjoint_arrays(self) -> None:
        """Raise `TypeError` if two of the writeable arrays that were visited share memory."""
        for views in self._views.values():
            views.sort(key=lambda view: byte_bounds(view[0]))
            for index, (first, first_location) in enumerate(views):
                for second, second_location in itertools.islice(views, index + 1, None):
                    if not np.may_share_memory(first, second):  # nor do those that start later
                        break
                    if np.shares_memory(first, second):
                        raise _create_aliasing_error(first_location, second_location)


def _create_aliasing_error(first_location: str, second_location: str) -> TypeError:
    """Return the error for two attributes, named by their locations, that share their data."""
    return TypeError(
        f"{first_location} and {second_location} share their data, which would need a pickle. "
        "Make one of them a copy"
    )
