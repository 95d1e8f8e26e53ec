"""Input frames for chart tests."""

import polars as pl

from tests.helpers import create_mixed_frame

MIXED_FRAME = create_mixed_frame(600)


def create_event_frame(**counts_by_group):
    """Return one row per trial, from `group=(event_count, trial_count)` arguments."""
    rows = [
        (group, index < event_count)
        for group, (event_count, trial_count) in counts_by_group.items()
        for index in range(trial_count)
    ]
    return pl.DataFrame(rows, ["group", "event"], orient="row")
