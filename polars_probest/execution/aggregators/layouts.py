"""Map grouping sets to the dense arrays that count them.

Narrow columns form groups, each encoded as one code. The array of two groups of two columns then
counts four pairs with one increment, and each pair's table is a marginal sum of that array.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from polars_probest.execution.aggregators.encoded import Dictionaries
from polars_probest.execution.dictionary import ColumnDictionary

# The column groups of an array, from the least significant digit of its flat index on.
type Layout = tuple[Dictionaries, ...]

# The limits on a group's code count that are compared. A code of at most 255 takes one byte.
_GROUP_SIZE_LIMITS = 64, 128, 255
# In increments of a cached array: the cost of clearing, merging and summing one cell.
_CELL_COST = 12
# An increment of an array with this many cells costs twice as much.
_CACHED_CELL_COUNT = 2**17


def count_cells(dictionaries: Sequence[ColumnDictionary]) -> int:
    return math.prod(dictionary.code_count for dictionary in dictionaries)


def flatten_layout(layout: Layout) -> Dictionaries:
    return (*chain.from_iterable(layout),)


def create_layouts(
    tables: Sequence[Dictionaries | None], row_count: int, max_cell_count: int
) -> list[Layout | None]:
    """Return the cheapest layout of each of `tables`, with at most `max_cell_count` in all."""
    use_counts = Counter(dictionary for table in tables for dictionary in table or ())
    table_count = sum(map(bool, tables))
    # A column of every table gains nothing from a group, nor does one that is encoded only once.
    shared = [each for each, use_count in use_counts.items() if 1 < use_count < table_count]
    # The most used columns come first, so that consecutive arrays share their first digits.
    singletons: list[Dictionaries] = [(each,) for each, _ in use_counts.most_common()]

    def assign_layouts(groups: Sequence[Dictionaries]) -> list[Layout | None]:
        groups = [*singletons, *groups]
        indices = {each: index for index, group in enumerate(groups) for each in group}
        return [
            tuple(groups[i] for i in sorted({*map(indices.__getitem__, table)})) if table else None
            for table in tables
        ]

    def estimate_cost(layouts: Sequence[Layout | None]) -> float:
        sizes = [count_cells(flatten_layout(layout)) for layout in {*layouts} if layout]
        if sum(sizes) > max_cell_count:
            return math.inf
        return sum(row_count * (1 + n / _CACHED_CELL_COUNT) + _CELL_COST * n for n in sizes)

    if not shared:
        return assign_layouts([])
    groupings = [[], *(_pack_groups(shared, limit) for limit in _GROUP_SIZE_LIMITS)]
    return min(map(assign_layouts, groupings), key=estimate_cost)


def _pack_groups(dictionaries: Sequence[ColumnDictionary], limit: int) -> list[Dictionaries]:
    """Pack `dictionaries` into groups of at most `limit` codes, by first-fit decreasing."""
    groups: list[Dictionaries] = []
    for dictionary in sorted(dictionaries, key=lambda each: -each.code_count):
        for index, group in enumerate(groups):
            if count_cells(group) * dictionary.code_count <= limit:
                groups[index] = (*group, dictionary)
                break
        else:
            groups.append((dictionary,))
    return groups
