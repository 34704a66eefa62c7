"""Exact utilities of solvers whose objective is linear in the parameters, without tracing.

The optimal objective is the upper envelope of the solutions' planes, so it is convex. If the solver
finds nothing better at any corner of a cell, nothing inside the cell is better either.
"""

from collections.abc import Callable
from typing import Any

from dispersion._conventions import get_sign
from dispersion._validation import validate_count, validate_probability
from dispersion.domains import Box, validate_domain
from dispersion.tracing.envelope_interval import compute_utility_curve
from dispersion.tracing.envelope_rectangle import compute_utility_cells
from dispersion.tracing.solver_cache import SolverCache

_MAX_RUN_LIMIT = 10**7  # the largest valid `max_runs`; every call's result stays in memory


def envelope(
    solve: Callable[[Any], Any],
    domain: Any,
    *,
    minimise: bool = False,
    tolerance: float = 1e-8,
    max_runs: int = 20_000,
) -> Any:
    """Return the utility of an exact solver, as a function of its one or two parameters.

    `solve(rho)` finds a solution that maximises, or with `minimise` minimises, `c0 + c1*rho`, and
    returns `((c0, c1), utility)`. On a rectangle it takes an array `(a, b)` and returns
    `((c0, c1, c2), utility)`. The utility is any score of the solution, or a tuple of coefficients
    if it is affine too. The solver is called about 3 times per piece or cell, and up to 48 more.

    Solutions with equal coefficients may differ in utility. If the calls show that the solver does
    not always choose the same one, the result is not `exact`. They cannot show every such case, so
    `tune` also calls the solver at the parameter that it picks, and reports that utility.

    If two calls show that one solution is suboptimal by more than `tolerance`, `ValueError` is
    raised. So few calls cannot detect every heuristic: for a heuristic, call `tune`.

    Parameters
    ----------
    solve : callable
        Maps a parameter to `(coefficients, utility)`.
    domain : pair or list of pairs
        An interval `(low, high)`, or a rectangle as two of them.
    minimise : bool, default=False
        Whether `solve` minimises its objective. This says nothing about the utility.
    tolerance : float, default=1e-08
        The suboptimality that still counts as exact, relative to the objective's terms.
    max_runs : int, default=20000
        The limit on calls of `solve`. Exceeding it raises `ValueError`.

    Returns
    -------
    Piecewise or Cells
        The utility: a `Piecewise` on an interval, or `Cells` on a rectangle.

    Examples
    --------
    >>> import dispersion as dp
    >>> routes = [((9, 0), 1), ((4, 1), 3), ((1, 4), 2)]  # ((length, toll count), utility)
    >>> def find_cheapest(toll):
    ...     return min(routes, key=lambda route: route[0][0] + toll * route[0][1])
    ...
    >>> dp.envelope(find_cheapest, (0, 10), minimise=True)([0.5, 3, 8])
    array([2., 3., 1.])
    """
    bounds = validate_domain(domain).sides
    sign = get_sign(minimise)
    if len(bounds) > 2:
        raise ValueError("envelope takes one parameter or two; for more, call tune(functions, box)")
    tolerance = validate_probability("tolerance", tolerance)
    max_runs = validate_count("max_runs", max_runs, _MAX_RUN_LIMIT)
    box = Box(bounds)
    solver = SolverCache(solve, box, sign, tolerance, max_runs)
    if len(bounds) == 1:
        return compute_utility_curve(solver, bounds[0])
    return compute_utility_cells(solver, box)
