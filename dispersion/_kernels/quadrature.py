"""Integrals and quantiles of exp(rate * a quadratic), accurate to rounding at any rate.

The closed forms (erf, Dawson's function) suffer cancellation on narrow pieces and overflow on steep
ones. Instead a piece is split at its stationary point into monotone *segments*. In a coordinate s
that runs from 0 at a segment's peak to 1, the weight is proportional to exp(-a*s - b*s**2), and
composite Gauss–Legendre quadrature integrates it.
"""

import math

import numpy as np

from dispersion._kernels.evaluation import compute_stationary_point, evaluate_polynomial
from dispersion._kernels.jit import create_record_dtype, inline_kernel
from dispersion._kernels.table import ZERO, Polynomial
from dispersion._typing import Array

SEGMENT = create_record_dtype(
    left="f8",
    right="f8",
    peak="f8",  # the end at which the polynomial is largest
    signed_length="f8",  # the coordinate s is the parameter peak + signed_length * s
    peak_value="f8",  # of the polynomial
    linear_decay="f8",  # a
    quadratic_decay="f8",  # b
)
# A segment is truncated where its weight has fallen by exp(-40), which is below a float's
# precision.
_MAX_DECAY = 40.0
_MIN_RELATIVE_DECAY = 1e-300  # so that a truncated segment does not have length 0
_POINTS_PER_PANEL = 10
_DECAY_PER_PANEL = 3.0  # small enough for that many points to be accurate to rounding
_GAUSS_POINTS, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(_POINTS_PER_PANEL)
_MAX_NEWTON_STEPS = 100  # a safeguard against rounding
_NEWTON_TOLERANCE = 1e-15  # relative: a few units in the last place


@inline_kernel
def initialize_segment(
    segment: np.record, polynomial: Polynomial, left: float, right: float, rate: float
) -> None:
    """Fill the `SEGMENT` record with the first monotone part of exp(rate * polynomial).

    That part starts at `left`, and ends at `right` or at the polynomial's stationary point.
    """
    _, linear, quadratic = polynomial
    stationary_point = compute_stationary_point(polynomial)
    if left < stationary_point < right:
        right = stationary_point
    is_increasing = linear + quadratic * (left + right) > 0.0
    if is_increasing:
        peak = right
        length = left - right
    else:
        peak = left
        length = right - left
    # The polynomial is its peak value - a*s - b*s**2. The bounds correct only rounding errors.
    a = max(0.0, -(linear + 2.0 * quadratic * peak) * length)
    b = max(-0.5 * a, -quadratic * length * length)
    if rate * (a + b) > _MAX_DECAY:
        # Solve rate * (a*s + b*s**2) = _MAX_DECAY for s, with a and b normalised against overflow.
        norm = a + abs(b)
        decay = max(_MAX_DECAY / rate / norm, _MIN_RELATIVE_DECAY)
        a /= norm
        b /= norm
        kept_fraction = 2.0 * decay / (a + math.sqrt(max(0.0, a * a + 4.0 * b * decay)))
        a = a * kept_fraction
        b = b * kept_fraction * kept_fraction
        length *= kept_fraction
        rate = _MAX_DECAY / (a + b)
    segment.left = left
    segment.right = right
    segment.peak = peak
    segment.signed_length = length
    segment.peak_value = evaluate_polynomial(polynomial, peak)
    segment.linear_decay = rate * a
    segment.quadratic_decay = rate * b


@inline_kernel
def _count_panels(segment: np.record, end: float) -> int:
    """Return how many quadrature panels integrate the weight to rounding, from s = 0 to `end`.

    The coordinate s runs from 0 at the segment's peak to 1, and a panel is one Gauss–Legendre
    subinterval.
    """
    steepness = segment.linear_decay + 3.0 * abs(segment.quadratic_decay)
    return 1 + int(steepness * end / _DECAY_PER_PANEL)


@inline_kernel
def _compute_quadrature_point(
    segment: np.record, panel_width: float, panel_index: int, point_index: int
) -> tuple[float, float]:
    """Return a Gauss point's parameter, and its quadrature weight times the segment's weight.

    The point is node `point_index` of the Gauss–Legendre rule on subinterval `panel_index`. These
    have `panel_width` in the coordinate that runs from 0 at the segment's peak to 1.
    """
    s = panel_width * (panel_index + 0.5 + 0.5 * _GAUSS_POINTS[point_index])
    density = math.exp(-s * (segment.linear_decay + segment.quadratic_decay * s))
    weight = 0.5 * panel_width * _GAUSS_WEIGHTS[point_index] * density
    return segment.peak + segment.signed_length * s, weight


@inline_kernel
def integrate_segment(
    segment: np.record, polynomial: Polynomial, end: float
) -> tuple[float, float]:
    """Return the integrals of the segment's weight, and of that weight times `polynomial`.

    The weight is a monotone part of exp(rate * a quadratic), scaled to 1 at its peak. Both are over
    the segment's coordinate s, from 0 at its peak to `end`, which is at most 1.
    """
    panel_count = _count_panels(segment, end)
    panel_width = end / panel_count
    mass = 0.0
    weighted_sum = 0.0
    for panel_index in range(panel_count):
        for point_index in range(_POINTS_PER_PANEL):
            x, weight = _compute_quadrature_point(segment, panel_width, panel_index, point_index)
            mass += weight
            weighted_sum += weight * evaluate_polynomial(polynomial, x)
    return mass, weighted_sum


@inline_kernel
def add_moments(
    segment: np.record, left: float, right: float, factor: float, moments: Array
) -> None:
    """Add `factor` times the integral of the segment's weight * y**k to each `moments[k]`.

    The weight is scaled to 1 at its peak, and integrated over the segment's unit coordinate. The
    coordinate y is -1 at `left` and 1 at `right`.
    """
    panel_count = _count_panels(segment, 1.0)
    panel_width = 1.0 / panel_count
    for panel_index in range(panel_count):
        for point_index in range(_POINTS_PER_PANEL):
            x, weight = _compute_quadrature_point(segment, panel_width, panel_index, point_index)
            y = ((x - left) - (right - x)) / (right - left)
            term = factor * weight
            for power in range(len(moments)):
                moments[power] += term
                term *= y


@inline_kernel
def find_quantile(segment: np.record, quantile: float) -> float:
    """Return the parameter with the fraction `quantile` of the segment's weight to its left.

    `segment` is a `SEGMENT` record: a monotone part of the weight exp(rate * a quadratic).
    """
    fraction_from_peak = quantile if segment.peak == segment.left else 1.0 - quantile
    target_mass = fraction_from_peak * integrate_segment(segment, ZERO, 1.0)[0]
    residual = target_mass
    s = 0.0
    # The integral is concave in s, so Newton's method converges from below.
    for _ in range(_MAX_NEWTON_STEPS):
        step = residual * math.exp(s * (segment.linear_decay + segment.quadratic_decay * s))
        if step <= _NEWTON_TOLERANCE * s or s == 1.0:
            break
        s = min(s + step, 1.0)
        residual = target_mass - integrate_segment(segment, ZERO, s)[0]
    x = segment.peak + segment.signed_length * s
    return float(min(max(x, segment.left), np.nextafter(segment.right, segment.left)))
