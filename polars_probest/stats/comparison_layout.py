"""Which cells form the two sides of each comparison."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from polars_probest.schema.axis import CodeArray, FloatArray
from polars_probest.stats.groups import GroupIndex


@dataclass(frozen=True, eq=False)
class ComparisonLayout:
    """The nesting of a count table's cells, for comparing each level with its baseline.

    A block is a set of levels that are compared with each other. A slot is one level in one
    adjustment stratum. A pool is the slots of one block in one adjustment stratum.
    """

    # The slot of each cell.
    slots: GroupIndex
    # The level and the pool of each slot.
    levels: GroupIndex
    pools: GroupIndex
    # The block of each level.
    blocks: GroupIndex
    # Whether each level is its block's baseline. If None, the baseline is the rest of the block.
    is_baseline: NDArray[np.bool_] | None
    is_stratified: bool

    @cached_property
    def cell_levels(self) -> GroupIndex:
        return self.slots.merge_groups(self.levels)

    @cached_property
    def cell_blocks(self) -> GroupIndex:
        return self.cell_levels.merge_groups(self.blocks)

    @cached_property
    def can_be_baseline(self) -> NDArray[np.bool_]:
        """Whether each slot is part of the baseline of other slots."""
        if self.is_baseline is None:
            return np.ones(self.slots.group_count, bool)
        return self.is_baseline[self.levels.group_ids]

    @cached_property
    def baseline_level_ids(self) -> CodeArray | None:
        """The level that is each level's baseline; None unless each is one unadjusted level."""
        level_ids = np.arange(self.levels.group_count)
        _, level_counts = self._add_baseline_row(np.ones(len(level_ids)), self.blocks, level_ids)
        if self.is_stratified or (level_counts != 1).any():
            return None
        # The sum of one ID is that ID.
        _, id_sums = self._add_baseline_row(level_ids.astype(float), self.blocks, level_ids)
        return np.asarray(id_sums, np.intp)

    def sum_by_slot(self, cell_values: FloatArray) -> FloatArray:
        """Return two rows: the sum over each slot, and over its baseline in the same pool."""
        sums = self.slots.sum_by_group(cell_values)
        return self._add_baseline_row(sums, self.pools, self.levels.group_ids)

    def sum_by_level(self, cell_values: FloatArray) -> FloatArray:
        """Return two rows: the sum over each level, and over its baseline in all pools."""
        sums = self.cell_levels.sum_by_group(cell_values)
        return self._add_baseline_row(sums, self.blocks, np.arange(len(sums)))

    def find_hypotheses(self) -> GroupIndex:
        """Return the hypothesis that each level tests.

        Without a named baseline, the two levels of a block of two test the same one.
        """
        is_pair = (self.blocks.sum_by_group() == 2)[self.blocks.group_ids]
        codes = np.arange(len(is_pair))
        if self.is_baseline is None:
            codes[is_pair] = self.blocks.representative_indices[self.blocks.group_ids[is_pair]]
        return GroupIndex.create_single_group(len(codes)).split_groups(codes, len(codes))

    def _add_baseline_row(
        self, sums: FloatArray, groups: GroupIndex, level_ids: CodeArray
    ) -> FloatArray:
        if self.is_baseline is None:
            others = np.maximum(groups.sum_by_group(sums)[groups.group_ids] - sums, 0)
        else:
            others = groups.sum_by_group(sums * self.is_baseline[level_ids])[groups.group_ids]
        return np.array([sums, others])
