"""Exact tuning and online learning for algorithms whose utility is piecewise in a parameter."""

import importlib
from typing import TYPE_CHECKING

from dispersion import bounds as bounds
from dispersion import textbook as textbook
from dispersion._validation import TraceError as TraceError
from dispersion.domains import Ball as Ball
from dispersion.domains import Box as Box
from dispersion.online.adversaries import MeanAdversary as MeanAdversary
from dispersion.online.adversaries import coin_flip_cells as coin_flip_cells
from dispersion.online.adversaries import smoothed_thresholds as smoothed_thresholds
from dispersion.online.adversaries import thresholds as thresholds
from dispersion.online.adversaries import windows as windows
from dispersion.online.distributions import Discrete as Discrete
from dispersion.online.distributions import StepDensity as StepDensity
from dispersion.online.exp3 import Exp3 as Exp3
from dispersion.online.forecaster import Forecaster as Forecaster
from dispersion.online.learner import Learner as Learner
from dispersion.online.learner import load_learner as load_learner
from dispersion.online.net_forecaster import NetForecaster as NetForecaster
from dispersion.online.regret import Run as Run
from dispersion.online.repeats import Repeats as Repeats
from dispersion.online.repeats import play_seeds as play_seeds
from dispersion.online.semi_bandit import SemiBandit as SemiBandit
from dispersion.online.simulation import play as play
from dispersion.piecewise import Cells as Cells
from dispersion.piecewise import Curves as Curves
from dispersion.piecewise import Piece as Piece
from dispersion.piecewise import Piecewise as Piecewise
from dispersion.piecewise import Separable as Separable
from dispersion.piecewise import SeparableCurves as SeparableCurves
from dispersion.piecewise import measure as measure
from dispersion.piecewise.dispersion_measures import Bracket as Bracket
from dispersion.piecewise.dispersion_measures import Dispersion as Dispersion
from dispersion.private.forecaster import PrivateForecaster as PrivateForecaster
from dispersion.private.mechanism import ExponentialMechanism as ExponentialMechanism
from dispersion.private.mechanism import GridMechanism as GridMechanism
from dispersion.private.mechanism import tune_private as tune_private
from dispersion.problems.auction import Auction as Auction
from dispersion.problems.auction import random_auctions as random_auctions
from dispersion.problems.family import Family as Family
from dispersion.problems.independent_set import IndependentSet as IndependentSet
from dispersion.problems.independent_set import random_independent_sets as random_independent_sets
from dispersion.problems.knapsack.generators import PISINGER_CLASSES as PISINGER_CLASSES
from dispersion.problems.knapsack.generators import SmoothedKnapsacks as SmoothedKnapsacks
from dispersion.problems.knapsack.generators import pisinger_knapsacks as pisinger_knapsacks
from dispersion.problems.knapsack.instance import Knapsack as Knapsack
from dispersion.problems.posted_prices import PostedPrices as PostedPrices
from dispersion.problems.posted_prices import best_prices as best_prices
from dispersion.problems.quadratic.program import MaxCut as MaxCut
from dispersion.problems.quadratic.program import QuadraticProgram as QuadraticProgram
from dispersion.problems.quadratic.program import Relaxation as Relaxation
from dispersion.problems.quadratic.program import random_max_cuts as random_max_cuts
from dispersion.problems.quadratic.rounding import OutwardRotation as OutwardRotation
from dispersion.problems.quadratic.rounding import SLinear as SLinear
from dispersion.tuning.curves import compute_curves as compute_curves
from dispersion.tuning.guarantee import Guarantee as Guarantee
from dispersion.tuning.result import Tuning as Tuning
from dispersion.tuning.tuner import tune as tune
from dispersion.tuning.validation import Estimate as Estimate

__version__ = "0.7.1"
# What lies beyond the talk is imported on first use, from these modules.
_LAZY_MODULES = {
    "approximate_curve": "tracing.bisection",
    "envelope": "tracing.envelope",
    "trace": "tracing.tracer",
    "trace_piece": "tracing.tracer",
    "FormatError": "io.errors",
    "read_auctions": "io.auctions",
    "read_independent_set": "io.graph_files",
    "read_knapsack": "io.knapsack",
    "read_max_cut": "io.graph_files",
}

if TYPE_CHECKING:
    from dispersion.io.auctions import read_auctions as read_auctions
    from dispersion.io.errors import FormatError as FormatError
    from dispersion.io.graph_files import read_independent_set as read_independent_set
    from dispersion.io.graph_files import read_max_cut as read_max_cut
    from dispersion.io.knapsack import read_knapsack as read_knapsack
    from dispersion.tracing.bisection import approximate_curve as approximate_curve
    from dispersion.tracing.envelope import envelope as envelope
    from dispersion.tracing.tracer import trace as trace
    from dispersion.tracing.tracer import trace_piece as trace_piece
else:
    __all__ = [name for name, value in globals().items() if callable(value)]
    __all__ = sorted([*__all__, *_LAZY_MODULES, "PISINGER_CLASSES", "bounds", "textbook"])

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'dispersion' has no attribute {name!r}")
        return getattr(importlib.import_module(f"dispersion.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY_MODULES]
