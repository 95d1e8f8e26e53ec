"""The result types of a classifier."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_probest.display import DisplayMixin, format_number, format_proportion
from polars_probest.schema.levels import convert_to_python_values
from polars_probest.validation import format_values
lazy from polars_probest.plot.evaluations import plot_evaluation
lazy from polars_probest.plot.style import Chart


@dataclass(frozen=True, repr=False)
class BayesError(DisplayMixin):
    """The misclassification rate of the Bayes decision rule.

    Attributes
    ----------
    plug_in
        The error on the rows that were counted. On a sparse table it is biased low.
    by_class
        `{c: P(error and Y = c)}`, which sums to `plug_in`.
    held_out
        The expected error on new rows. None without a sample size.
    baseline
        The error of always predicting the majority class.
    unseen_share
        The probability that a new row is in an empty cell.
    cost, baseline_cost
        With `costs`: the expected cost per new row, and that of the best constant prediction.
    """

    plug_in: float
    by_class: dict[Any, float]
    held_out: float | None
    baseline: float
    unseen_share: float | None
    cost: float | None = None
    baseline_cost: float | None = None

    def _get_display_fields(self) -> list[tuple[str, str]]:
        expected, caveat = "expected error on new rows", "biased low"
        if self.held_out is None:
            expected = "undefined without a sample size"
            caveat = "exact only for a known distribution"
        elif self.held_out - self.plug_in > 0.02:
            caveat = "TOO LOW for new rows: use held_out"
        by_class = ", ".join(f"{label}: {error:.4f}" for label, error in self.by_class.items())
        costs = [
            ("cost", format_proportion(self.cost, "expected, per row")),
            (
                "baseline_cost",
                format_proportion(self.baseline_cost, "of the best constant prediction"),
            ),
        ]
        return [
            ("held_out", format_proportion(self.held_out, expected)),
            ("plug_in", format_proportion(self.plug_in, f"error on the counted rows, {caveat}")),
            (
                "baseline",
                format_proportion(self.baseline, "error of always predicting the majority class"),
            ),
            *(costs if self.cost is not None else ()),
            (
                "unseen_share",
                format_proportion(self.unseen_share, "of new rows are in an empty cell"),
            ),
            ("by_class", by_class),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(DisplayMixin):
    """A classifier's metrics on labelled rows.

    Attributes
    ----------
    accuracy, error
        The proportions of correct and incorrect predictions.
    log_loss
        In nats, with probabilities clipped as scikit-learn clips them.
    brier
        The mean squared error of the probabilities, summed over classes; halved if there are two.
    cost
        The mean cost of the predictions.
    confusion
        A frame with `actual`, `predicted` and `count`.
    auc, average_precision
        Of the positive class. With over two classes, the mean of each against the rest, over the
        classes that the rows have. None if the rows leave it undefined. Both are accurate to 0.001.
    calibration
        For those classes, in up to ten bins of about equal weight: `class`, `count` (its rows),
        `total`, `predicted` (the mean probability) and `observed` (`count / total`).
    thresholds
        The metrics of predicting a class wherever its probability is at least `threshold`:
        `class`, `threshold`, `true_positives`, `false_positives`, `false_negatives`,
        `true_negatives`, `recall`, `false_positive_rate`, `precision` and `cost`. The cost is per
        row, and null unless there are just two labels.
    """

    accuracy: float
    error: float
    log_loss: float
    brier: float
    cost: float
    confusion: pl.DataFrame
    auc: float | None
    average_precision: float | None
    calibration: pl.DataFrame
    thresholds: pl.DataFrame

    def plot(self, *, title: str | None = None) -> Chart:
        """Return an Altair chart of the ROC curve, the calibration and, for two classes, cost."""
        return plot_evaluation(self, title)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Evaluation) and all(
            a.equals(b) if isinstance(a, pl.DataFrame) else a == b
            for a, b in zip(vars(self).values(), vars(other).values(), strict=True)
        )

    def _get_display_fields(self) -> list[tuple[str, str]]:
        names = "accuracy", "error", "log_loss", "brier", "cost", "auc", "average_precision"
        rows = format_number(float(self.confusion["count"].sum()))
        fields = [(name, format_proportion(getattr(self, name), "").strip()) for name in names]
        if len(labels := self.thresholds["class"].unique()) == 1:
            fields.append(("positive_class", format_values(convert_to_python_values(labels))))
        return [*fields, ("rows", rows)]

    def _get_preview_frame(self) -> pl.DataFrame:
        return self.confusion
