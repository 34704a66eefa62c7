"""Which of a learner's optional methods `play` may use.

An optional method describes other methods: `distribution` says what `ask` draws from, and
`play_block` replays `ask`, `tell` and `distribution`. Once a subclass, a mixin, a wrapper or an
instance overrides one of those, the description may be false.

The library's learners declare their capabilities with `declare_capabilities`. A declaration holds
for any object that uses the declaring class's own methods. A user's class needs no base class and
no decorator, so there the definition of an optional method is its declaration: it holds for the
methods that are defined beside it, or inherited.
"""

import inspect
from collections.abc import Callable
from enum import Enum
from typing import Any


class Capability(Enum):
    """The name of an optional method, and the names of the methods that it describes."""

    DISTRIBUTION = ("distribution", ("ask",))
    PLAY_BLOCK = ("play_block", ("ask", "tell", "distribution"))

    def __init__(self, method_name: str, described_methods: tuple[str, ...]) -> None:
        self.method_name = method_name
        self.described_methods = described_methods


_DECLARING_CLASSES: dict[Capability, list[type]] = {capability: [] for capability in Capability}


def declare_capabilities[T: type](*capabilities: Capability) -> Callable[[T], T]:
    """Return a class decorator, which declares that these optional methods describe that class.

    `play` then uses them, unless a subclass overrides a method that they describe, such as `ask`.
    It does not matter whether the class defines the methods or inherits them.
    """

    def register_class(learner_class: T) -> T:
        """Record that `learner_class` has the capabilities, and return it unchanged."""
        for capability in capabilities:
            _DECLARING_CLASSES[capability].append(learner_class)
        return learner_class

    return register_class


def has_capability(learner: object, capability: Capability) -> bool:
    """Return whether `play` may use the learner's optional method that `capability` names.

    It may not if the method is missing, or if one that it must agree with, such as `ask`, is
    overridden without it.
    """
    method = getattr(learner, capability.method_name, None)
    if not callable(method):
        return False
    receiver = getattr(method, "__self__", learner)  # for a wrapper, the learner that it wraps
    for declaring_class in _DECLARING_CLASSES[capability]:
        if isinstance(receiver, declaring_class) and _uses_declared_methods(
            learner, receiver, declaring_class, capability
        ):
            return True

    # A user has defined or overridden one of the methods. The most derived definition decides.
    for namespace in _list_namespaces(learner):
        if capability.method_name in namespace:
            return True
        if any(name in namespace for name in capability.described_methods):
            return False
    # The learner forwards all of them.
    return receiver is learner or has_capability(receiver, capability)


def _uses_declared_methods(
    learner: object, receiver: object, declaring_class: type, capability: Capability
) -> bool:
    """Return whether the capability's methods on `learner` are those of `declaring_class`.

    They must all be bound to `receiver`, which is `learner` or the object that it wraps.
    """
    for name in (capability.method_name, *capability.described_methods):
        method = getattr(learner, name, None)
        if not inspect.ismethod(method) or method.__self__ is not receiver:
            return False
        if method.__func__ is not getattr(declaring_class, name):
            return False
    return True


def _list_namespaces(instance: object) -> list[dict[str, Any]]:
    """Return the attribute dicts of `instance` and of its classes, in lookup order."""
    return [getattr(owner, "__dict__", {}) for owner in (instance, *type(instance).__mro__)]
