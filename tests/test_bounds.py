"""Each bound at arguments where it has a closed form.

The chapters cannot detect a bound that is too large, so only these tests do.
"""

import inspect
from decimal import Decimal, localcontext
from math import e, inf, log, nan

import pytest

from dispersion import bounds

H = {"height": 2}
# Each case is a bound, its positional and keyword arguments, and its expected value.
CLOSED_FORM_CASES = [
    (bounds.log_volume_ratio, ((0, 8), 1), {}, log(8)),  # at an end, the ball has length 1
    (bounds.log_volume_ratio, ((0, 8), 1, 4), {}, log(4)),
    (bounds.log_volume_ratio, ((0, 8), 3, 1), {}, log(2)),  # [0, 4] is inside
    (bounds.slack, (100, 0.1, 7), {"lipschitz": 3, **H}, 30 + 14),
    (bounds.textbook_rate, (200, 4), H, 0.4 / 2),
    (bounds.forecaster_regret, (80, 0.5, 3, 7), H, 20 + 6 + 7),
    (bounds.adaptive_regret, (0.25, 5, 3, 7), {}, 12 + 5 + 7),
    (bounds.default_rate_regret, (33, 8, 7), H, 3 * 2 * 10 + 2 + 7),
    (bounds.shifting_regret, (e**2, 3, 0.5, 5, 4, 7, 11), H, 3 * 6 / 0.5 + 5 + 7 + 2 * 2 * 11),
    (bounds.net_forecaster_regret, (50, e**4, 7), H, 2 * 10 + 7),
    (bounds.exp3_regret, (50, e**4, 7), H, 2 * 20 * e**2 + 7),
    (bounds.coin_flip_regret, (1, 2), {}, 3 / 4 - 1 / 2),
    (bounds.coin_flip_regret, (2, 2), {}, (15 / 16 + 7 / 16) - 1),  # P(max ≥ 1) + P(max ≥ 2)
    # Two points are cut in S = 4 ways.
    (bounds.dispersion_by_vc, (2, 0.25, 3, e**-4), {}, 3 + 2 * log(4) ** 0.5 + 2),
    (bounds.dispersion_k, (200, 0.25, 0.1, 1, 5 / e**4), {}, 15 + 20),
    # Radius 1/2 has the failure probability ζ/18. Binomial(2, 0.3) exceeds 1 with probability 0.09.
    (bounds.dispersion_profile, (2, 0.5, 0.2, 1, 0.99), {}, 2),
    # With c = 0.1, Binomial(2, 0.15) exceeds 1 with probability 0.0225 = 0.405/18.
    (bounds.dispersion_profile, (2, 0.3, 0.1, 1, 0.41), {}, 1),
    (bounds.dispersion_profile, (2, 0.3, 0.1, 1, 0.40), {}, 2),
    # Binomial(3, 1/2) exceeds 2 with probability 1/8.
    (bounds.dispersion_on_net, (3, 0.25, 1, 4, 0.51), {}, 2),
    (bounds.dispersion_on_net, (3, 0.25, 1, 4, 0.49), {}, 3),
    (bounds.rademacher_from_pieces, (200, e**4 / 200), H, 0.2),
    (bounds.rademacher_from_dispersion, (200, e**4, 10), H, 0.2 + 0.05),
    (bounds.uniform_deviation, (200, 0.25, 4 / e**4), H, 0.5 + 3 * 2 * 0.1),
    (bounds.least_expectation, (3, 1.0, 1 / 8), {}, 0.5),  # three ones have probability q³
    (bounds.least_expectation, (2, 0.5, 0.64), {}, 0.2),  # 4q(1 − q) = 0.64
    (bounds.private_suboptimality, (100, 0.5, 3, 10, e**-2), H, 8 * 5 / 100 + 0.1),
    (bounds.semi_bandit_rate, (100, 8, 4), H, 0.1 / 2),
    (bounds.semi_bandit_regret, (100, 8, 0.25, 4, 7), H, 400 + 16 + 7),
]


@pytest.mark.parametrize(("bound", "arguments", "options", "expected"), CLOSED_FORM_CASES)
def test_bound_equals_its_closed_form(bound, arguments, options, expected):
    assert bound(*arguments, **options) == pytest.approx(expected)


def test_every_public_bound_has_a_closed_form_case():
    public_functions = {
        function
        for name, function in inspect.getmembers(bounds, inspect.isfunction)
        if function.__module__ == bounds.__name__ and not name.startswith("_")
    }
    assert public_functions == {bound for bound, *_ in CLOSED_FORM_CASES}


def compute_exact_least_expectation(count, mean, failure):
    """Return the least q with count * kl(mean, q) <= ln(1 / failure), by bisection in 40 digits."""
    with localcontext(prec=40):
        mean = Decimal(mean)
        max_divergence = -Decimal(failure).ln() / count
        low = Decimal(0)
        high = mean
        for _ in range(80):
            q = (low + high) / 2
            divergence = mean * (mean / q).ln()
            if mean < 1:
                divergence += (1 - mean) * ((1 - mean) / (1 - q)).ln()
            if divergence > max_divergence:
                low = q
            else:
                high = q
        return float(low)


@pytest.mark.parametrize("count", [1, 200, 10**6])
@pytest.mark.parametrize("mean", [1e-20, 1e-6, 0.3, 1 - 1e-9, 1.0])
@pytest.mark.parametrize("failure", [0.5, 1e-4, 1e-300])
def test_least_expectation_is_just_below_the_exact_root(count, mean, failure):
    root = compute_exact_least_expectation(count, mean, failure)
    rounding_error = 1e-13  # of the divergence in floats, divided by its slope
    assert root - 1e-12 <= bounds.least_expectation(count, mean, failure) <= root + rounding_error


@pytest.mark.parametrize(
    ("count", "mean", "failure", "expected"),
    [
        (10, 0.0, 0.1, 0.0),
        (10, -0.5, 0.1, 0.0),
        (10, nan, 0.1, 0.0),
        (0, 0.5, 0.1, 0.0),
        (10, 0.5, 1.0, 0.5),
        (inf, 0.5, 0.1, 0.5),
    ],
)
def test_least_expectation_handles_a_root_at_either_end(count, mean, failure, expected):
    assert bounds.least_expectation(count, mean, failure) == expected
