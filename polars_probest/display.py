"""Text and HTML representations of result objects."""

from html import escape

import polars as pl

_MAX_FIELD_COUNT = 16
_MAX_TEXT_LENGTH = 160


class DisplayMixin:
    """Derives a bounded `repr` and escaped HTML from `_get_display_fields`."""

    def _get_display_fields(self) -> list[tuple[str, str]]:
        raise NotImplementedError

    def _get_preview_frame(self) -> pl.DataFrame | None:
        return None

    def _get_truncated_fields(self) -> list[tuple[str, str]]:
        fields = self._get_display_fields()
        if len(fields) > _MAX_FIELD_COUNT:
            fields = [*fields[:_MAX_FIELD_COUNT], ("…", f"{len(fields) - _MAX_FIELD_COUNT:,} more")]
        return [
            (_truncate_text(label, 40), _truncate_text(text, _MAX_TEXT_LENGTH))
            for label, text in fields
        ]

    def __repr__(self) -> str:
        fields = self._get_truncated_fields()
        width = max(len(label) for label, _ in fields)
        lines = (f"  {label:<{width}}  {text}" for label, text in fields)
        return "\n".join([type(self).__name__, *lines])

    def _repr_html_(self) -> str:
        style = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {style}>{escape(label)}</th><td {style}>{escape(text)}</td></tr>"
            for label, text in self._get_truncated_fields()
        )
        preview = self._get_preview_frame()
        table = "" if preview is None else preview._repr_html_()
        return f"<div><strong>{type(self).__name__}</strong><table>{rows}</table>{table}</div>"


def format_number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{int(value):,}" if value == int(value) and abs(value) < 1e18 else f"{value:.4g}"


def format_proportion(value: float | None, description: str) -> str:
    return f"{'n/a   ' if value is None else f'{value:.4f}'}  {description}"


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
