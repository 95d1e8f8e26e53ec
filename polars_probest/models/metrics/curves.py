"""One-versus-rest ranking and calibration metrics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_probest.models.metrics.score_sketch import ClassScoreSketches, ScoreSketch
from polars_probest.schema.axis import FloatArray

_CALIBRATION_BIN_COUNT = 10
_CONFUSION_COLUMNS = "true_positives", "false_positives", "false_negatives", "true_negatives"
# The result columns that hold row counts or weight sums.
COUNT_COLUMNS = frozenset({"count", "total", *_CONFUSION_COLUMNS})


class RocCurve(NamedTuple):
    """The weights at or above each of the `thresholds`, which descend from infinity."""

    thresholds: FloatArray
    true_positives: FloatArray
    false_positives: FloatArray

    @classmethod
    def from_sketches(cls, parts: Sequence[ClassScoreSketches], index: int) -> RocCurve:
        sketches = zip(*(part.sketches[index] for part in parts), strict=True)
        positives, negatives = map(ScoreSketch.from_sketches, sketches)
        keys = np.append(-np.inf, np.union1d(positives.keys, negatives.keys))
        true_positives = positives.get_cumulative_weights(keys)
        return cls(-keys, true_positives, negatives.get_cumulative_weights(keys))

    def compute_auc(self) -> float | None:
        _, true_positives, false_positives = self
        if not (true_positives[-1] and false_positives[-1]):
            return None
        recall = true_positives / true_positives[-1]
        return float(np.trapezoid(recall, false_positives / false_positives[-1]))

    def compute_average_precision(self) -> float | None:
        _, true_positives, false_positives = self
        if not true_positives[-1]:
            return None
        precision = true_positives[1:] / (true_positives + false_positives)[1:]
        return float((np.diff(true_positives) * precision).sum() / true_positives[-1])

    def compute_calibration(self) -> dict[str, FloatArray]:
        """Return ascending bins of about equal weight. Equal probabilities share a bin."""
        count = np.diff(self.true_positives)[::-1]
        total = np.diff(self.true_positives + self.false_positives)[::-1]
        bins = ((total.cumsum() - total / 2) / total.sum() * _CALIBRATION_BIN_COUNT).astype(int)
        bins = bins.clip(0, _CALIBRATION_BIN_COUNT - 1)
        expected = self.thresholds[:0:-1] * total
        sums = np.array([np.bincount(bins, values) for values in (expected, count, total)])
        expected, count, total = sums[:, sums[-1] > 0]
        rates = {"predicted": expected / total, "observed": count / total}
        return {"count": count, "total": total, **rates}

    def compute_threshold_metrics(
        self, costs: FloatArray | None, max_row_count: int
    ) -> dict[str, FloatArray]:
        """Return metrics at up to `max_row_count` thresholds, including that of minimum cost."""
        thresholds, true_positives, false_positives = self
        positive_total, negative_total = true_positives[-1], false_positives[-1]
        false_negatives = positive_total - true_positives
        true_negatives = negative_total - false_positives
        counts = true_positives, false_positives, false_negatives, true_negatives
        unit_costs = np.full(4, np.nan) if costs is None else costs.ravel()
        by_cost = true_negatives, false_positives, false_negatives, true_positives
        cost = sum(map(np.multiply, unit_costs, by_cost, strict=True))
        with np.errstate(invalid="ignore"):
            columns = {
                "threshold": thresholds,
                **dict(zip(_CONFUSION_COLUMNS, counts, strict=True)),
                "recall": true_positives / positive_total,
                "false_positive_rate": false_positives / negative_total,
                "precision": true_positives / (true_positives + false_positives),
                "cost": cost / (positive_total + negative_total),
            }
        if len(thresholds) <= max_row_count:
            return columns
        # Equal steps along the ROC curve resolve a rare class as well as a common one.
        distances = sum(values / values[-1] for values in counts[:2] if values[-1])
        steps = np.searchsorted(distances, np.linspace(0, np.max(distances), max_row_count - 2))
        kept = np.unique([*steps, len(thresholds) - 1, np.argmin(cost)])
        return {name: column[kept] for name, column in columns.items()}
