"""One game, repeated under several seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dispersion._plotting import get_axes
from dispersion._typing import Array
from dispersion._validation import validate_probability
from dispersion.online.regret import Run
from dispersion.online.simulation import play
from dispersion.piecewise import create_batch

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_PLOTTED_ROUNDS = 500  # empirical; longer runs are subsampled evenly


def compute_student_interval(samples: Array, tail_probability: float) -> tuple[Array, Array]:
    """Return the mean of `samples` over the last axis, and the half-width of its t-interval.

    The interval leaves out `tail_probability` on each side.
    """
    from scipy import stats

    quantile = stats.t.isf(tail_probability, samples.shape[-1] - 1)
    return samples.mean(axis=-1), quantile * stats.sem(samples, axis=-1)


@dataclass(frozen=True, eq=False, repr=False)
class Repeats:
    """The `runs` of one game, with one `Run` for each of the `seeds`."""

    seeds: list[int]
    runs: list[Run]

    @property
    def regret_by_round(self) -> Array:
        """Each run's regret after each round, of shape (seeds, rounds)."""
        if len({len(run.rewards) for run in self.runs}) > 1:
            raise ValueError("the runs differ in length; `to_frame` has each one's regret")
        return np.array([run.regret_by_round for run in self.runs])

    def plot(self, ax: Axes | None = None, *, confidence: float = 0.95, **line_style: Any) -> Axes:
        """Plot the mean regret by round on `ax`, by default the current axes, and return the axes.

        A band shows Student's interval for each round's mean, at the level `confidence`.
        `line_style` is passed to matplotlib's `plot`.
        """
        tail_probability = (1 - validate_probability("confidence", confidence)) / 2
        regrets = self.regret_by_round
        round_count = regrets.shape[1]
        rounds = np.unique(np.linspace(1, round_count, _MAX_PLOTTED_ROUNDS).round().astype(int))
        mean, margin = compute_student_interval(regrets[:, rounds - 1].T, tail_probability)
        axes: Axes = get_axes(ax)
        (line,) = axes.plot(rounds, mean, **line_style)
        axes.fill_between(
            rounds,
            mean - margin,
            mean + margin,
            linewidth=0,
            color=line.get_color(),
            alpha=0.2,
            label=f"_{line.get_label()}, band",
        )
        axes.set(xlabel="round", ylabel="regret")
        return axes

    def to_frame(self) -> pd.DataFrame:
        """Return a `pandas.DataFrame` that stacks each run's `to_frame`, with a column `seed`."""
        import pandas as pd

        frames = [
            run.to_frame().assign(seed=seed)
            for seed, run in zip(self.seeds, self.runs, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        regrets = [run.regret for run in self.runs]
        mean = np.mean(regrets)
        standard_error = np.std(regrets, ddof=1) / len(regrets) ** 0.5
        return f"<{len(regrets)} runs: mean regret {mean:.6g}, standard error {standard_error:.2g}>"


def play_seeds(
    make_learner: Callable[..., Any],
    utilities: Iterable[Any] | Callable[[np.random.Generator], Iterable[Any]],
    seeds: int | Iterable[int] = 10,
    **options: Any,
) -> Repeats:
    """Play one game for each seed, each with a new learner.

    Parameters
    ----------
    make_learner : callable
        It is called as ``make_learner(rng=seed)``, and returns a new learner.
    utilities : iterable or callable
        One sequence for all seeds, or a function that builds a sequence from a generator. That
        generator follows from the seed, and is independent of the learner's.
    seeds : int or list of int, default=10
        At least two distinct seeds, or a count n for the seeds 0 to n − 1.
    **options
        Keyword arguments for `play`.

    Returns
    -------
    Repeats
        A run for each seed.

    Examples
    --------
    >>> import dispersion as dp
    >>> from functools import partial
    >>> sequence = lambda rng: dp.thresholds(rng.random(99), True)
    >>> repeats = dp.play_seeds(partial(dp.Exp3, (0, 1)), sequence, 3)
    >>> repeats.regret_by_round.shape
    (3, 99)
    """
    if not callable(make_learner):
        raise TypeError(
            "make_learner must be a function that returns a new learner for each seed, "
            "such as partial(Forecaster, (0, 1))"
        )
    seed_list = list(seeds if isinstance(seeds, Iterable) else range(seeds))
    if len(seed_list) < 2 or len(set(seed_list)) < len(seed_list):
        raise ValueError(f"at least two seeds are needed, and they must differ; got {seed_list}")
    if isinstance(utilities, Iterable) or not callable(utilities):
        utilities = create_batch(utilities)  # once, because an iterator cannot be replayed
    runs = []
    sequence: Iterable[Any]
    for seed in seed_list:
        if isinstance(utilities, Iterable):
            sequence = utilities
        else:
            sequence = utilities(np.random.default_rng(seed).spawn(1)[0])
        runs.append(play(make_learner(rng=seed), sequence, **options))
    return Repeats(seed_list, runs)
