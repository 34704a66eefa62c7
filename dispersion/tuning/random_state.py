"""Finds the random generators that functions hold, which a worker process has only as copies."""

import io
import pickle
import random
import types
from typing import Any

import cloudpickle
import numpy as np

_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
type Generator = np.random.Generator | np.random.RandomState | random.Random


class _GeneratorFinder(cloudpickle.Pickler):  # type: ignore[misc]  # cloudpickle has no types
    """Visits every object that pickling reaches, and the globals of every function among them."""

    def __init__(self) -> None:
        """Start a pickler whose output is discarded, with no random number generators found yet."""
        super().__init__(io.BytesIO())
        self.generators: list[Generator] = []
        self._visited_namespaces: set[int] = set()

    def reducer_override(self, value: object) -> Any:
        """Record `value` if it is a generator, and return how to pickle it."""
        if isinstance(value, _GENERATOR_TYPES):
            self.generators.append(value)
        if isinstance(value, (*_GENERATOR_TYPES, np.ndarray)):
            return int, ()  # a placeholder, so that no data is copied
        # An importable function is pickled by name, and each worker seeds its module alike.
        if isinstance(value, types.FunctionType):
            self._search_namespace(value.__globals__)
        return super().reducer_override(value)

    def _search_namespace(self, namespace: dict[str, object]) -> None:
        """Record the generators among a module's globals, once for each `namespace`."""
        if id(namespace) not in self._visited_namespaces:
            self._visited_namespaces.add(id(namespace))
            self.generators += [x for x in namespace.values() if isinstance(x, _GENERATOR_TYPES)]


def reseed_global_generators() -> None:
    """Give this worker its own global streams. A module may have seeded them alike on import."""
    np.random.seed()  # noqa: NPY002
    random.seed()


def find_generators(tasks: object) -> list[Generator]:
    """Return the numpy and standard-library generators that `tasks` refer to."""
    finder = _GeneratorFinder()
    finder.dump(tasks)
    return [each for each in finder.generators if not isinstance(each, random.SystemRandom)]


def get_generator_states(generators: list[Generator]) -> bytes:
    """Return a snapshot of `generators` that changes if any of them draws or spawns."""
    return pickle.dumps(generators)
