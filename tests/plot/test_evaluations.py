"""Tests of `polars_probest.plot.evaluations`."""

import numpy as np
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.plot.frames import create_event_frame
from tests.plot.rendering import RenderedChart


def test_evaluation_shows_roc_calibration_and_cost():
    frame = create_event_frame(a=(10, 100), b=(40, 100), c=(80, 100))
    classifier = frame.prob.classifier("event", model="joint", costs={(True, False): 4})
    roc, calibration, cost = map(RenderedChart, classifier.evaluate(frame).plot().concat)

    def read_points(rendered, items):
        return [
            rendered.read_values(channel, [getattr(item, channel) for item in items])
            for channel in "xy"
        ]

    x, y = read_points(
        roc, [point for point in roc.get_marks("line") if not hasattr(point, "strokeDash")]
    )
    area = roc_auc_score(frame["event"], frame["group"].rank("dense"))
    assert np.trapezoid(y, x) == approx(area, abs=0.01)
    assert roc.get_texts("title-text") == [f"ROC: AUC {area:.3f}"]
    for values in read_points(calibration, calibration.get_marks("symbol")):
        assert values == approx([0.1, 0.4, 0.8], abs=0.01)
    assert np.ravel(read_points(cost, cost.get_marks("symbol"))) == approx(
        [0.4, 120 / 300], abs=0.01
    )


def test_weighted_evaluation_reports_weight_instead_of_rows():
    frame = create_event_frame(a=(1, 4), b=(3, 4)).with_columns(w=2.5)
    classifier = frame.prob.classifier("event", "group", model="joint")
    assert "8 rows" in RenderedChart(classifier.evaluate(frame).plot()).subtitle
    assert (
        "a weight of 20" in RenderedChart(classifier.evaluate(frame, weights="w").plot()).subtitle
    )
