"""Cost functions with known optima, which count their calls and can fail or be interrupted."""

import numpy as np

UNIT = (0, 1)
SQUARE = {"step": UNIT, "mix": UNIT}


class Solvers:
    """Instances that improve with `step` up to their own limit, and then diverge.

    A diverged call returns `penalty`, or raises if that is None. The calls whose numbers are in
    `interrupts` raise `KeyboardInterrupt`.
    """

    def __init__(self, count, rng, penalty=None, interrupts=()):
        self.limits = rng.uniform(0.3, 1.4, count)
        self.centres = rng.normal(0.6, 0.1, count)
        self.penalty = penalty
        self.interrupts = interrupts
        self.calls = []
        self.functions = [self._build_function(index) for index in range(count)]

    def _build_function(self, index):
        def compute_cost(step, mix=0.6):
            self.calls.append((index, step, mix))
            if len(self.calls) in self.interrupts:
                raise KeyboardInterrupt
            if step <= self.limits[index]:
                return 2 - step + (mix - self.centres[index]) ** 2
            if self.penalty is None:
                raise FloatingPointError("diverged")
            return self.penalty

        return compute_cost

    def compute_mean(self, step, mix=0.6):
        """Return the mean cost where no instance diverges, without calling a function."""
        assert step <= self.limits.min()
        return 2 - step + np.mean((mix - self.centres) ** 2)

    @property
    def optimum(self):
        return self.compute_mean(min(self.limits.min(), 1), self.centres.mean())
