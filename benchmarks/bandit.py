"""`Exp3` against pymab, river and a numpy loop, on one threshold function a round."""

import math
from functools import partial

from pymab.policies import EXP3Policy
from river import bandit

from benchmarks.forecaster import draw_threshold_curves
from benchmarks.tables import make_speedup_row
from benchmarks.timing import measure_seconds
from dispersion import Exp3, play, textbook

ROUND_COUNT = 100_000
# A baseline's round takes time linear in the arm count, so these empirical limits shorten its run.
MAX_BASELINE_ROUNDS = 5000
MAX_BASELINE_ARM_ROUNDS = 3_000_000


def run_textbook_exp3(net, thresholds, rng):
    """Run `PlainExp3` on the points `net`. A point earns 1 if it reaches the round's threshold."""
    rate = math.sqrt(2 * math.log(len(net)) / (ROUND_COUNT * len(net)))
    learner = textbook.PlainExp3(net, rate, rng)
    for threshold in thresholds:
        learner.tell(learner.ask() >= threshold)


def run_river_exp3(net, thresholds, rng):
    """Run river's EXP3 on the points `net`. A point earns 1 if it reaches the round's threshold."""
    policy = bandit.Exp3(gamma=0.01)
    arms = list(range(len(net)))
    for threshold in thresholds:
        arm = policy.pull(arms)
        policy.update(arm, float(net[arm] >= threshold))


def run_pymab_exp3(net, thresholds, rng):
    """Run pymab's EXP3 on the points `net`. A point earns 1 if it reaches the round's threshold."""
    policy = EXP3Policy(n_arms=len(net))
    for threshold in thresholds:
        arm = policy.select_action(rng=rng)
        policy.update(action=arm, reward=float(net[arm] >= threshold))


BASELINES = {"`PlainExp3`": run_textbook_exp3, "river": run_river_exp3, "pymab": run_pymab_exp3}


def compare_exp3(arm_count, rng):
    """Yield rows that compare a round of `play`, then of ask/tell, with the fastest baseline's."""
    curves = draw_threshold_curves(ROUND_COUNT, rng)
    thresholds = rng.random(ROUND_COUNT).tolist()
    create_learner = partial(Exp3, (0, 1), 0.5 / arm_count, ROUND_COUNT)

    def run_play():
        """Play every curve with a new learner."""
        play(create_learner(), curves)

    def run_ask_tell():
        """Give a new learner the reward of its choice against each threshold."""
        learner = create_learner()
        for threshold in thresholds:
            learner.tell(float(learner.ask() >= threshold))

    net = create_learner().net.tolist()
    baseline_rounds = min(MAX_BASELINE_ROUNDS, MAX_BASELINE_ARM_ROUNDS // arm_count)
    baseline_thresholds = thresholds[:baseline_rounds]
    seconds_by_baseline = {
        name: measure_seconds(partial(run_baseline, net, baseline_thresholds, rng), repeats=3)
        for name, run_baseline in BASELINES.items()
    }
    fastest_name = min(seconds_by_baseline, key=seconds_by_baseline.get)
    for interface, run_library in (("`play`", run_play), ("ask/tell", run_ask_tell)):
        yield make_speedup_row(
            f"`Exp3`, a round of {interface}, {arm_count:,} arms",
            measure_seconds(run_library) / ROUND_COUNT,
            f"{fastest_name}, the fastest of {len(BASELINES)}",
            seconds_by_baseline[fastest_name] / len(baseline_thresholds),
        )


def generate_rows(rng):
    """Yield the `ComparisonRow`s that time `Exp3` with 10, 1,000 and 100,000 arms."""
    for arm_count in (10, 1000, 100_000):
        yield from compare_exp3(arm_count, rng)
