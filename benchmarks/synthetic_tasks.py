"""Tuning tasks on the unit cube whose mean cost has no broad optimum to guide a search."""

from functools import partial

import numpy as np

from benchmarks.boxes import Task

NOISE_TASK_NAME = "flat, with noise"
WELL_COUNT = 30
WELL_RADII = {2: 0.07, 3: 0.15, 5: 0.33}  # by dimension; such a ball fills about 1.5% of the cube


def compute_noise_cost(point, shift):
    """Return a pseudo-random cost in [-1, 1] that is constant on each cell of a grid of step 0.05.

    `point` lies in the unit cube, and the vector `shift` acts as the instance's seed.
    """
    return np.sin(1e3 * shift @ np.floor(20 * point + 1))


def compute_single_well_cost(centre, radius, point, shift):
    """Return whether `point` lies outside a ball of `radius`, as a cost of 1 or 0.

    The ball is at 0.2 + 0.6 * `centre`, displaced slightly by the instance's `shift`.
    """
    return np.linalg.norm(point - 0.2 - 0.6 * centre + 0.1 * radius * shift) > radius


def compute_multi_well_cost(centres, depths, radius, point, shift):
    """Return the lowest value at `point` of Gaussian wells with the given `centres` and `depths`.

    `centres` has shape (wells, dimension). The instance's `shift` displaces them all slightly.
    """
    distances = np.linalg.norm(point - centres + 0.1 * radius * shift, axis=1)
    return -np.max(depths * np.exp(-2 * (distances / radius) ** 2))


def compute_rastrigin_cost(centre, point, shift):
    """Return Rastrigin's function at `point` of the unit cube, up to an additive constant.

    Its minimum is at 0.2 + 0.6 * `centre`, displaced slightly by the instance's `shift`.
    """
    scaled = 10 * (point - 0.2 - 0.6 * centre) + 0.05 * shift
    return np.sum(scaled**2 - 10 * np.cos(2 * np.pi * scaled))


def create_unit_cube_task(compute_cost, dimension):
    """Return a `Task` on the unit cube whose instances are `compute_cost(point, shift)`.

    Each instance has its own standard normal vector `shift`.
    """

    def draw_instance(rng):
        """Draw a shift, and return the cost as a function of the coordinates, given by keyword."""
        shift = rng.standard_normal(dimension)
        return lambda **coordinates: compute_cost(np.array(list(coordinates.values())), shift)

    return Task(draw_instance, dict.fromkeys("abcde"[:dimension], (0, 1)))


def draw_synthetic_tasks(rng, dimension):
    """Return four `Task`s by name, with randomly placed optima. `dimension` is 2, 3 or 5."""
    centres = rng.random((WELL_COUNT, dimension))
    depths = rng.uniform(0.3, 1, WELL_COUNT)
    radius = WELL_RADII[dimension]
    cost_functions = {
        NOISE_TASK_NAME: compute_noise_cost,
        "flat, with one small pit": partial(compute_single_well_cost, centres[0], radius),
        f"{WELL_COUNT} pits at random": partial(compute_multi_well_cost, centres, depths, radius),
        "Rastrigin's function": partial(compute_rastrigin_cost, centres[0]),
    }
    return {
        name: create_unit_cube_task(compute_cost, dimension)
        for name, compute_cost in cost_functions.items()
    }
