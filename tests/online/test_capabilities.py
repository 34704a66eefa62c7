"""An optional method is used only while the methods that it describes are not overridden."""

import math

import pytest

import dispersion as dp
from dispersion.online.capabilities import Capability, has_capability

UNIT = (0, 1)
LIBRARY_OPTIONS = {
    dp.Forecaster: {},
    dp.NetForecaster: {"radius": 0.1},
    dp.Exp3: {},
    dp.SemiBandit: {},
    dp.PrivateForecaster: {"epsilon": 1, "delta": 0.1, "horizon": 9, "utility_range": UNIT},
}
# The methods that are overridden, and the capabilities that remain.
OVERRIDES = {
    (): {Capability.DISTRIBUTION, Capability.PLAY_BLOCK},
    ("ask",): set(),
    ("tell",): {Capability.DISTRIBUTION},
    ("distribution",): {Capability.DISTRIBUTION},
    ("ask", "distribution"): {Capability.DISTRIBUTION},
    ("ask", "play_block"): {Capability.PLAY_BLOCK},
    ("play_block",): {Capability.DISTRIBUTION, Capability.PLAY_BLOCK},
}


class Wrapper:
    """Forwards every attribute that it does not define to another learner."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class DuckTypedLearner:
    """Has all optional methods, and no base class."""

    def __init__(self, domain):
        self.choice = domain[0]

    def ask(self):
        return self.choice

    def tell(self, feedback):
        pass

    def distribution(self):
        return dp.Discrete([self.choice], [1])

    def play_block(self, utilities):
        return None


def list_capabilities(learner):
    return {capability for capability in Capability if has_capability(learner, capability)}


def create_learner(learner_class, base):
    """Return an instance of `learner_class`, with the arguments that its `base` class needs."""
    return learner_class(UNIT, **LIBRARY_OPTIONS.get(base, {}))


def override_in_subclass(base, methods):
    return create_learner(type("Subclass", (base,), methods), base)


def override_in_parent(base, methods):
    parent = type("Parent", (base,), methods)
    return create_learner(type("Child", (parent,), {}), base)


def override_in_mixin(base, methods):
    mixin = type("Mixin", (), methods)
    return create_learner(type("Mixed", (mixin, base), {}), base)


def override_in_instance(base, methods):
    learner = create_learner(base, base)
    vars(learner).update(methods)
    return learner


def override_in_wrapper(base, methods):
    return type("Overriding", (Wrapper,), methods)(create_learner(base, base))


def override_in_wrapped_learner(base, methods):
    return Wrapper(override_in_subclass(base, methods))


@pytest.mark.parametrize("base", [*LIBRARY_OPTIONS, DuckTypedLearner])
@pytest.mark.parametrize(
    "override",
    [
        override_in_subclass,
        override_in_parent,
        override_in_mixin,
        override_in_instance,
        override_in_wrapper,
        override_in_wrapped_learner,
    ],
)
def test_override_removes_the_capabilities_that_describe_it(base, override):
    for names, expected in OVERRIDES.items():
        if base is dp.PrivateForecaster and "play_block" not in names:
            expected = expected - {Capability.PLAY_BLOCK}
        methods = {name: lambda *arguments: None for name in names}
        assert list_capabilities(override(base, methods)) == expected, names


def test_alias_of_the_inherited_distribution_declares_it_for_a_new_ask():
    class Logging(dp.Exp3):
        distribution = dp.Exp3.distribution

        def ask(self):
            return super().ask()

    assert list_capabilities(Logging(UNIT)) == {Capability.DISTRIBUTION}


def test_optional_method_that_is_none_is_not_used():
    learner = override_in_subclass(dp.Exp3, {"play_block": None})
    assert list_capabilities(learner) == {Capability.DISTRIBUTION}


def test_ask_of_another_instance_is_an_override():
    learner = dp.Exp3(UNIT)
    learner.ask = dp.Exp3(UNIT).ask
    assert list_capabilities(learner) == set()


def test_wrapped_subclass_is_played_with_its_own_ask():
    learner = override_in_wrapped_learner(dp.Forecaster, {"ask": lambda self: 0.25})
    run = dp.play(learner, dp.thresholds([0.5] * 3, True))
    assert run.choices.tolist() == [0.25] * 3
    assert math.isnan(run.expected_regret)
