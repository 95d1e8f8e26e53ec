"""Format lookups as `CASE` expressions. Values, keys and results are SQL text."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched, groupby
from operator import itemgetter

# Pairs of a `WHEN` operand and its result.
type Branches = list[tuple[str, str]]

# Longer lookups become a search tree, so that the time per row is logarithmic in their size.
_MAX_BRANCH_COUNT = 64


def indent_lines(text: str) -> str:
    """Indent each line of `text` but the first."""
    return text.replace("\n", "\n  ")


def format_case(branches: Branches, default: str, operand: str = "") -> str:
    """Format a searched `CASE`, or a simple one on `operand` with several branches per line."""
    if not branches:
        return default
    clauses = [f"WHEN {test} THEN {result}" for test, result in branches] + [f"ELSE {default}"]
    is_compact = operand and not any("\n" in clause for clause in clauses)
    lines = map(" ".join, batched(clauses, 5 if is_compact else 1, strict=False))
    return indent_lines("\n".join([f"CASE {operand}".rstrip(), *lines])) + "\nEND"


def build_range_branches(value: str, ranges: Branches) -> tuple[Branches, str]:
    """Return the branches and default that select from ascending (lower bound, result) `ranges`.

    The first range is open below, so its bound is ignored.
    """
    ranges = [next(run) for _, run in groupby(ranges, itemgetter(1))]
    while len(ranges) > _MAX_BRANCH_COUNT:
        ranges = [
            (chunk[0][0], format_case(*build_range_branches(value, list(chunk))))
            for chunk in batched(ranges, _MAX_BRANCH_COUNT // 2, strict=False)
        ]
    tests = (f"{value} < {bound}" for bound, _ in ranges[1:])
    return list(zip(tests, map(itemgetter(1), ranges), strict=False)), ranges[-1][1]


def build_key_branches(
    value: str, entries: Branches, default: str, *, is_simple: bool = False
) -> tuple[Branches, str]:
    """Return the branches and default that select from ascending (key, result) `entries`."""
    entries = [(key, result) for key, result in entries if result != default]
    if len(entries) > _MAX_BRANCH_COUNT:
        chunks = map(list, batched(entries, _MAX_BRANCH_COUNT // 2, strict=False))
        return build_range_branches(
            value, [(chunk[0][0], format_case(chunk, default, value)) for chunk in chunks]
        )
    if is_simple:
        return [], format_case(entries, default, value)
    keys_by_result: dict[str, list[str]] = {}
    for key, result in entries:
        keys_by_result.setdefault(result, []).append(key)
    return [
        (f"{value} IN ({', '.join(keys)})" if keys[1:] else f"{value} = {keys[0]}", result)
        for result, keys in keys_by_result.items()
    ], default


def format_index_lookup(index: str, results: Sequence[str], start: int = 0) -> str:
    """Format `results[index - start]`, with the most frequent result as the default."""
    [(default, _)] = Counter(results).most_common(1)
    entries = [(str(key), result) for key, result in enumerate(results, start)]
    return format_case(*build_key_branches(index, entries, default, is_simple=True))
