"""One-sided tests of the rows inside a segment against rows outside it, for many at once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from polars_probest.schema.axis import FloatArray

# From this z-score on, the outside rows count as having changed.
_MIN_CHANGE_Z = 3


class Proportions(NamedTuple):
    """Arrays whose first axis is the frame. A rate is NaN where the sample size is 0."""

    rates: FloatArray
    sizes: FloatArray

    def select_frame(self, index: int) -> Proportions:
        return Proportions(self.rates[index], self.sizes[index])

    def compute_change_z(self) -> FloatArray:
        return _compute_z_scores(self.select_frame(1), self.select_frame(0))

    def smooth_rates(self) -> Proportions:
        """Add Agresti and Caffo's pseudo-rows, with which no variance is 0."""
        return Proportions((self.rates * self.sizes + 1) / (self.sizes + 2), self.sizes + 2)

    def compute_variances(self) -> FloatArray:
        return self.rates * (1 - self.rates) / self.sizes


@dataclass(frozen=True)
class Split:
    """The rate of the event inside and outside a segment, and the inside's share of both.

    The z-scores are cached, because several contrasts share them.
    """

    inside: Proportions
    outside: Proportions
    share: Proportions

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def from_sums(cls, inside: FloatArray, total: FloatArray) -> Self:
        """Read arrays of shape (frames, 2, ...): the number of rows, then of events."""
        outside = total - inside
        return cls(
            Proportions(inside[:, 1] / inside[:, 0], inside[:, 0]),
            Proportions(outside[:, 1] / outside[:, 0], outside[:, 0]),
            Proportions(inside[:, 0] / total[:, 0], total[:, 0]),
        )

    @cached_property
    def level_z(self) -> FloatArray:
        """For each frame, the z-score of the rate being higher inside than outside."""
        return _compute_z_scores(self.inside, self.outside)

    @cached_property
    @np.errstate(divide="ignore", invalid="ignore")
    def frame_weights(self) -> FloatArray:
        """Each frame's share of the precision of the difference between inside and outside."""
        precisions = np.fmax(1 / (1 / self.inside.sizes + 1 / self.outside.sizes), 0)
        return np.asarray(np.fmax(precisions / precisions.sum(axis=0), 0))

    @cached_property
    def share_change_z(self) -> FloatArray:
        return self.share.compute_change_z()

    @cached_property
    @np.errstate(divide="ignore", invalid="ignore")
    def rate_change_z(self) -> _RateChangeScores:
        inside, outside = self.inside.smooth_rates(), self.outside.smooth_rates()
        inside_change, outside_change = (p[1] - p[0] for p, _ in (inside, outside))
        outside_variance = outside.compute_variances().sum(axis=0)
        variance = inside.compute_variances().sum(axis=0) + outside_variance
        complements = (Proportions(1 - rates, sizes) for rates, sizes in (inside, outside))
        return _RateChangeScores(
            self.inside.compute_change_z(),
            outside_change / np.sqrt(outside_variance),
            (inside_change - outside_change) / np.sqrt(variance),
            _compare_ratios(inside, outside),
            -_compare_ratios(*complements),
        )


class _RateChangeScores(NamedTuple):
    """The z-scores of a rise on each side, and of a larger rise inside on each of three scales."""

    inside: FloatArray
    outside: FloatArray
    difference: FloatArray
    ratio: FloatArray
    complement_ratio: FloatArray


class Evidence(NamedTuple):
    # Under the null hypothesis, its upper tail is at most that of a standard normal variable.
    z: FloatArray
    # On the same scale, and what the search maximizes.
    strength: FloatArray


@dataclass(frozen=True)
class Contrast(ABC):
    # 1 tests for a higher or rising value, and -1 for a lower or falling one.
    sign: int

    @abstractmethod
    def compute_evidence(self, split: Split) -> Evidence: ...

    @abstractmethod
    def compute_importance(self, split: Split) -> FloatArray:
        """Return the measure by which segments of different contrasts are ordered."""

    def compute_gains(self, inside: FloatArray, total: FloatArray) -> FloatArray:
        """Return the log likelihood ratio of the rows `inside` against the rest of `total`."""
        strengths = self.compute_evidence(Split.from_sums(inside, total)).strength
        return np.asarray(np.maximum(strengths, 0) ** 2 / 2)


class RateLevel(Contrast):
    """The rate inside differs from the rate outside."""

    def compute_evidence(self, split: Split) -> Evidence:
        z = self.sign * split.level_z[0]
        return Evidence(z, z)

    def compute_importance(self, split: Split) -> FloatArray:
        return self.compute_evidence(split).z


class RateChange(Contrast):
    """The rate inside changes, and by more than the rate outside.

    Unless the outside is a majority that has not changed, that must also hold for the ratio of the
    rates and for that of their complements. Then neither a common difference, nor a common ratio
    or odds ratio, singles out a segment.
    """

    def compute_evidence(self, split: Split) -> Evidence:
        scores = _RateChangeScores(*(self.sign * each for each in split.rate_change_z))
        z = np.minimum(scores.inside, scores.difference)
        # The ratios of a stable outside are undefined if it has no events.
        is_stable = (scores.outside <= _MIN_CHANGE_Z) & (split.share.rates.mean(axis=0) <= 0.5)
        ratio_z = np.minimum(scores.ratio, scores.complement_ratio)
        z = np.nan_to_num(np.where(is_stable, z, np.minimum(z, ratio_z)))
        return Evidence(z, z)

    def compute_importance(self, split: Split) -> FloatArray:
        inside, outside = (self.sign * (p[1] - p[0]) for p, _ in (split.inside, split.outside))
        excess = np.nan_to_num(inside - np.fmax(outside, 0))
        return np.asarray(split.share.rates.mean(axis=0) * excess)


class MixShift(Contrast):
    """The share of the inside changes, and its rate differs from the rate outside."""

    def compute_evidence(self, split: Split) -> Evidence:
        share_z = np.maximum(self.sign * split.share_change_z, 0)
        # Rates are compared within each frame, where a change of the overall rate cannot show.
        level_z = abs((np.sqrt(split.frame_weights) * split.level_z).sum(axis=0))
        # The product is proportional to the change that the shift explains. It is capped so that
        # a strong predictor does not outrank the variable that shifted, with which it correlates.
        strength = np.minimum(share_z, np.sqrt(share_z * level_z))
        return Evidence(np.minimum(share_z, level_z), strength)

    def compute_importance(self, split: Split) -> FloatArray:
        differences = np.nan_to_num(split.inside.rates - split.outside.rates)
        difference = (split.frame_weights * differences).sum(axis=0)
        return np.asarray(abs((split.share.rates[1] - split.share.rates[0]) * difference))


def _compare_ratios(first: Proportions, second: Proportions) -> FloatArray:
    """Return Fieller's z-score for `first` having the larger ratio of later to earlier rate."""
    variance = np.zeros_like(first.rates[0])
    for own, (other_rates, _) in (first, second), (second, first):
        # A rate that is low by chance understates its variance, so take the larger variance of
        # the rate and of its midpoint with the rate that equal ratios imply.
        implied_rates = own.rates[::-1] * other_rates / other_rates[::-1]
        midpoints = own._replace(rates=(own.rates + implied_rates) / 2)
        variances = np.maximum(own.compute_variances(), midpoints.compute_variances())
        variance += (other_rates[::-1] ** 2 * variances).sum(axis=0)
    excess = first.rates[1] * second.rates[0] - first.rates[0] * second.rates[1]
    return np.asarray(excess / np.sqrt(variance))


@np.errstate(divide="ignore", invalid="ignore")
def _compute_z_scores(first: Proportions, second: Proportions) -> FloatArray:
    """Return the signed root of the likelihood ratio statistic, with a continuity correction.

    Unlike Pearson's statistic, it is accurate far into the tail even where a count is small.
    """
    size = first.sizes + second.sizes
    pooled = (first.rates * first.sizes + second.rates * second.sizes) / size
    excess = first.sizes * (first.rates - pooled)
    excess = excess - excess.clip(-0.5, 0.5)
    half_statistic = np.zeros_like(excess)
    for sizes, deviation in (first.sizes, excess), (second.sizes, -excess):
        events, others = sizes * pooled, sizes * (1 - pooled)
        half_statistic += (events + deviation) * np.log1p(deviation / events)
        half_statistic += (others - deviation) * np.log1p(-deviation / others)
    return np.asarray(np.copysign(np.sqrt(np.fmax(2 * half_statistic, 0)), excess))
