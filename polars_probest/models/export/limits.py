"""Size limits that both exporters share."""

from polars_probest.exceptions import ProbError

# Tables times classes; with costs, also classes squared.
MAX_LOOKUP_COUNT = 50_000


def validate_export_size(size: int, limit: int, unit: str) -> None:
    """Raise `ProbError` if `size`, counted in `unit`, exceeds `limit`."""
    if size > limit:
        raise ProbError(
            f"this classifier is too large to export: it needs {size:,} {unit} or more, and the "
            f"limit is {limit:,}; use `save`, or fit it on fewer features, classes or values, or "
            "with `interactions=1`"
        )
