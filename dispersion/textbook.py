"""The talk's algorithms as its slides state them, to be read and changed.

They are slow, validate nothing, and leave ties to rounding. The book compares each with the
library's fast version. Utilities are step functions with values in [0, 1], `rate` is a learning
rate, and a learner's `rng` is a numpy generator or a seed.
"""

# The chapters print this code, so its lines stay within 88 columns.

import math
from collections.abc import Sequence

import numpy as np

from dispersion._conventions import derive_generator
from dispersion._typing import Array, Interval, Seed
from dispersion.online.distributions import Discrete, StepDensity
from dispersion.piecewise import Piece, Piecewise


def greedy_knapsack(values: Array, sizes: Array, capacity: float, rho: float) -> float:
    """Pack each item that fits, by decreasing value / size**rho. Return the value."""
    total_value = 0.0
    for item in np.argsort(-values / sizes**rho):
        if sizes[item] <= capacity:
            capacity -= sizes[item]
            total_value += values[item]
    return total_value


def greedy_independent_set(adjacent: Array, weights: Array, rho: float) -> float:
    """Return the weight of the greedy set, given the adjacency matrix `adjacent`."""
    remaining = np.arange(len(weights))
    total_weight = 0.0
    while len(remaining):
        degrees = adjacent[np.ix_(remaining, remaining)].sum(axis=1)
        best = remaining[np.argmax(weights[remaining] / (1 + degrees) ** rho)]
        total_weight += weights[best]
        remaining = remaining[(remaining != best) & (adjacent[best, remaining] == 0)]
    return total_weight


def revenue(bids: Array, reserve: float) -> float:
    """Return the revenue of a second-price auction with a `reserve` price."""
    second_bid, top_bid = sorted([0, 0, *bids])[-2:]
    return max(reserve, second_bid) if reserve <= top_bid else 0


def outward_rotation(projections: Array, normal: Array, gamma: float) -> Array:
    """Round each <x_i, Z> to a sign, rotated by `gamma` towards its `normal` noise."""
    signs: Array = np.sign(np.cos(gamma) * projections + np.sin(gamma) * normal)
    return signs


def s_linear(projections: Array, uniform: Array, s: float) -> Array:
    """Round each <x_i, Z> to a sign, with `s` times its `uniform` noise in [-1, 1]."""
    signs: Array = np.sign(projections - s * uniform)
    return signs


def k_at(curves: Sequence[Piecewise], w: float, rho: float) -> int:
    """Return the number of `curves` that jump within `w` of `rho`."""
    return sum(any(abs(curve.discontinuities - rho) <= w) for curve in curves)


def k_anywhere(curves: Sequence[Piecewise], w: float) -> int:
    """Return the largest number of `curves` that jump in one ball of radius `w`."""
    jumps_by_curve = [curve.discontinuities for curve in curves]
    k = 0
    # A worst ball can be shifted until a jump is at its left end.
    for left in np.concatenate(jumps_by_curve):
        count = sum(any((left <= x) & (x - left <= 2 * w)) for x in jumps_by_curve)
        k = max(k, count)
    return k


def best_on_batch(curves: Sequence[Piecewise]) -> float:
    """Return a parameter that maximises the mean of the step functions `curves`."""
    edges = np.unique(np.concatenate([curve.edges for curve in curves]))
    totals = sum(curve(edges) for curve in curves)  # the sum changes only at an edge
    return float(edges[np.argmax(totals)])


def exponential_weights(total: Piecewise, rate: float) -> StepDensity:
    """Return the density proportional to exp(rate * total)."""
    heights = np.exp(rate * (total.values - total.values.max()))
    return StepDensity(total.edges, heights * np.diff(total.edges))


def draw(density: StepDensity, rng: np.random.Generator) -> float:
    """Draw a point from `density`, by inverting its distribution function."""
    cumulative = np.append(0, np.cumsum(density.probabilities))
    return float(np.interp(rng.random(), cumulative, density.edges))


class PlainForecaster:
    """Plays exponential weights on the sum of the curves so far."""

    def __init__(self, domain: Interval, rate: float, rng: Seed) -> None:
        self.total = Piecewise(domain, [0])
        self.rate = rate
        self.rng = derive_generator(rng)

    def distribution(self) -> StepDensity:
        """Return the density from which `ask` draws the next parameter."""
        return exponential_weights(self.total, self.rate)

    def ask(self) -> float:
        """Draw the parameter to play."""
        return draw(self.distribution(), self.rng)

    def tell(self, curve: Piecewise) -> None:
        """Add this round's utility to the total."""
        self.total += curve


class PlainTracker(PlainForecaster):
    """Plays as the forecaster does, with a floor under its weights."""

    rounds = 0

    def tell(self, curve: Piecewise) -> None:
        """Add `curve`, then raise each weight to at least the mean weight / rounds."""
        self.rounds += 1
        total = self.total + curve
        weights = np.exp(self.rate * (total.values - total.values.max()))
        floor = np.average(weights, weights=np.diff(total.edges)) / self.rounds
        raised_values = np.log(np.maximum(weights, floor)) / self.rate
        self.total = Piecewise(total.edges, raised_values)


class PlainExp3:
    """Plays exponential weights on the points of `net`, and sees only its reward."""

    feedback = "reward"

    def __init__(self, net: Array, rate: float, rng: Seed) -> None:
        self.net = net
        self.weights = np.ones(len(net))
        self.rate = rate
        self.rng = derive_generator(rng)

    def distribution(self) -> Discrete:
        """Return the distribution of the next point."""
        return Discrete(self.net, self.weights)

    def ask(self) -> float | Array:
        """Draw an arm in proportion to its weight, and return its point."""
        cumulative = self.weights.cumsum()
        if cumulative[-1] < 1e-100:  # rescale before the weights underflow
            self.weights = self.weights / cumulative[-1]
            cumulative = cumulative / cumulative[-1]
        self.arm = cumulative.searchsorted(self.rng.random() * cumulative[-1])
        self.probability = self.weights[self.arm] / cumulative[-1]
        point: float | Array = self.net[self.arm]
        return point

    def tell(self, reward: float) -> None:
        """Reduce the last arm's weight by an unbiased estimate of its loss."""
        estimated_loss = (1 - reward) / self.probability
        self.weights[self.arm] *= math.exp(-self.rate * estimated_loss)


class PlainSemiBandit(PlainForecaster):
    """Plays as the forecaster does, but sees only the piece that holds its choice."""

    feedback = "piece"

    def tell(self, piece: Piece) -> None:  # type: ignore[override]
        """Reduce the total on `piece` by an unbiased estimate of its loss."""
        low, high = self.total.domain
        edges = np.unique([low, piece.left, piece.right, high])
        indicator = Piecewise(edges, edges[:-1] == piece.left)  # 1 on the piece, else 0
        probability = self.distribution().mean(indicator)
        self.total -= indicator * ((1 - piece.value) / probability)


def exponential_mechanism(curves: Sequence[Piecewise], epsilon: float) -> StepDensity:
    """Return a density from which one draw is `epsilon`-private, with real numbers.

    It is NOT safe in floating point: the low bits of a draw reveal
    the edges, and weights underflow. Use `tune_private`.
    """
    return exponential_weights(sum(curves[1:], curves[0]), epsilon / 2)
