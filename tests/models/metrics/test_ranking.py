"""Feature ranking by held-out gain."""

import numpy as np
import polars as pl
from pytest import approx

from tests.helpers import PETALS, create_mixed_frame


def test_informative_ranks_by_held_out_gain(prob):
    frame = create_mixed_frame(3000).with_columns(
        id=pl.int_range(pl.len()).cast(pl.String), copy="y"
    )
    ranking = dict(prob(frame).informative("y").rows())
    assert [*ranking][:2] == ["copy", "x"]
    assert ranking["copy"] == approx(frame.prob.entropy("y", base=np.e), abs=0.01)
    assert ranking["id"] == approx(0, abs=1e-3)


def test_informative_on_known_distribution_equals_mutual_information():
    known = pl.DataFrame(PETALS).prob
    gain = known.informative("Y", weights="p", weight_kind="probability")["gain"].item()
    assert gain == approx(known.mutual_info("X", "Y", weights="p", base=np.e), abs=1e-6)
