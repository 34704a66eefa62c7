"""Finding the class of a saved learner among those that are defined. No file causes an import."""

import gc
import sys
from collections.abc import Iterator
from typing import NamedTuple

LIBRARY_MODULE = "dispersion"  # recorded for the library's own learners, whose modules may move


class ClassName(NamedTuple):
    """A class as a file records it. Formats 1 to 4 have only its `name`."""

    name: str
    module: str | None = None
    qualified_name: str | None = None


def get_class_name(learner_class: type) -> ClassName:
    """Return the name, module and qualified name under which a file records `learner_class`."""
    module = learner_class.__module__
    if module.startswith(f"{LIBRARY_MODULE}."):
        module = LIBRARY_MODULE
    return ClassName(learner_class.__name__, module, learner_class.__qualname__)


def find_classes[T](
    base: type[T], saved_name: ClassName, has_own_attributes: bool
) -> list[type[T]]:
    """Return the live subclasses of `base` that a file with the class `saved_name` may refer to.

    `has_own_attributes` says whether that file has an entry for user-defined attributes.
    """
    matches = _find_best_matches(base, saved_name, has_own_attributes)
    if len(matches) > 1:
        del matches
        gc.collect()  # an unreferenced class stays in `__subclasses__` until it is collected
        matches = _find_best_matches(base, saved_name, has_own_attributes)
    return matches


def _find_best_matches[T](
    base: type[T], saved_name: ClassName, has_own_attributes: bool
) -> list[type[T]]:
    """Return the subclasses of `base` that match `saved_name` exactly, or else those with its name.

    `has_own_attributes` says whether the file has an entry for user-defined attributes, which tells
    a user's class from the library's in files that record no module.
    """
    candidates = {
        subclass: get_class_name(subclass)
        for subclass in _iter_subclasses(base)
        if subclass.__name__ == saved_name.name and not _is_redefined(subclass)
    }
    exact_matches = [subclass for subclass, name in candidates.items() if name == saved_name]
    if exact_matches:
        return exact_matches
    library_classes = [
        subclass for subclass, name in candidates.items() if name.module == LIBRARY_MODULE
    ]
    # Before format 5, only the direct subclasses of `Learner` saved attributes of their own.
    if saved_name.module is None and library_classes and not has_own_attributes:
        return library_classes
    # A script is `__main__` when it runs, and has another name when it is imported.
    return [
        subclass
        for subclass, name in candidates.items()
        if LIBRARY_MODULE not in (name.module, saved_name.module)
        and (saved_name.module is None or "__main__" in (name.module, saved_name.module))
    ]


def _iter_subclasses[T](base: type[T]) -> Iterator[type[T]]:
    """Yield all direct and indirect subclasses of `base`."""
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)


def _is_redefined(learner_class: type) -> bool:
    """Return whether a later definition has taken the class's name, as when a cell is run again."""
    current: object = sys.modules.get(learner_class.__module__)
    for name in learner_class.__qualname__.split("."):
        current = getattr(current, name, None)
    return (
        isinstance(current, type)
        and current is not learner_class
        and get_class_name(current) == get_class_name(learner_class)
    )
