"""Assignment of items to numbered groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polars_probest.schema.axis import CodeArray, FloatArray


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """The group of each item, as an ID in `range(group_count)`."""

    group_ids: CodeArray
    group_count: int

    @classmethod
    def create_single_group(cls, item_count: int) -> GroupIndex:
        """Put `item_count` items in one group. With no items there is no group."""
        return cls(np.zeros(item_count, np.intp), min(1, item_count))

    @classmethod
    def create_singletons(cls, item_count: int) -> GroupIndex:
        """Put each of `item_count` items in a group of its own."""
        return cls(np.arange(item_count), item_count)

    @cached_property
    def representative_indices(self) -> CodeArray:
        """The index of one item of each group."""
        indices = np.zeros(self.group_count, np.intp)
        indices[self.group_ids] = np.arange(len(self.group_ids))
        return indices

    def sum_by_group(self, values: Any = None) -> FloatArray:
        """Return the sum of `values` in each group; by default, the number of items."""
        if self.group_count == 1 and values is not None:
            return np.array([np.sum(values)], float)  # Ten times as fast as `bincount`.
        return np.bincount(self.group_ids, values, self.group_count).astype(float, copy=False)

    def repeat_by_item(self, group_values: FloatArray) -> FloatArray:
        """Return the value of each item's group, as a read-only array."""
        if self.group_count == 1:
            return np.broadcast_to(group_values, self.group_ids.shape)
        return group_values[self.group_ids]

    def max_by_group(self, values: FloatArray) -> FloatArray:
        """Return the maximum of `values` in each group, and -inf for an empty group."""
        maxima = np.full(self.group_count, -np.inf)
        np.maximum.at(maxima, self.group_ids, values)
        return maxima

    def split_groups(self, codes: CodeArray, code_count: int) -> GroupIndex:
        """Subdivide the groups by `codes`, which are below `code_count`.

        The new groups are numbered in order of (group, code), and none is empty.
        """
        pair_count = self.group_count * code_count
        pairs = codes if self.group_count == 1 else self.group_ids * code_count + codes
        if pair_count > 4 * len(pairs) + 256:
            is_nested = (codes[self.representative_indices][self.group_ids] == codes).all()
            if is_nested and self.sum_by_group().all():
                return self
            distinct_pairs, group_ids = np.unique(pairs, return_inverse=True)
            return GroupIndex(group_ids, len(distinct_pairs))
        occurs = np.zeros(pair_count, bool)
        occurs[pairs] = True
        group_count = int(np.count_nonzero(occurs))
        group_ids = pairs if group_count == pair_count else (np.cumsum(occurs) - 1)[pairs]
        return GroupIndex(group_ids, group_count)

    def intersect_groups(self, *others: GroupIndex) -> GroupIndex:
        """Group the items that share a group in `self` and in each of `others`."""
        groups = self
        for other in others:
            if other.group_count != 1:
                groups = groups.split_groups(other.group_ids, other.group_count)
        return groups

    def select_items(self, indices: CodeArray) -> GroupIndex:
        """Keep the items at `indices`, and renumber the groups that remain, in order."""
        single_group = GroupIndex.create_single_group(len(indices))
        return single_group.split_groups(self.group_ids[indices], self.group_count)

    def map_to_parent_groups(self, parents: GroupIndex) -> GroupIndex:
        """Index these groups, as items, by the coarser groups `parents` of the same items."""
        if parents.group_count == 1:
            return GroupIndex(np.zeros(self.group_count, np.intp), 1)
        return GroupIndex(parents.group_ids[self.representative_indices], parents.group_count)

    def merge_groups(self, parents: GroupIndex) -> GroupIndex:
        """Index the items by `parents`, whose items are these groups."""
        return GroupIndex(parents.group_ids[self.group_ids], parents.group_count)


def expand_ranges(lengths: CodeArray) -> tuple[GroupIndex, CodeArray]:
    """Concatenate `range(length)` for each of `lengths`. Return each item's range and value."""
    range_ids = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    return GroupIndex(range_ids, len(lengths)), np.arange(len(range_ids)) - starts[range_ids]
