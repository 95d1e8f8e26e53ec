"""Compiled versions of the lookups of `TableLookup` and of `TableLayout.count_cells`."""

from numba import uint16, uint64

from polars_probest.execution.kernel.loops import Array, compile_loop


@compile_loop  # type: ignore[untyped-decorator]
def multiply_table_values(
    lookups: Array, values: Array, states: Array, products: Array, cells: Array
) -> None:
    """Multiply `products` by one of `values` per row and lookup. No state may be negative.

    `cells` is a buffer, whose length sets how many rows are processed together.
    """
    for start in range(0, states.shape[1], len(cells)):
        stop, previous_edge = start + len(cells), (-1, -1)
        for index in range(len(lookups)):
            child, parent, stride, tree, offset = lookups[index]
            child_states, parent_states = states[child, start:stop], states[parent, start:stop]
            if (child, parent) != previous_edge:
                previous_edge = child, parent
                for i in range(len(child_states)):
                    cells[i] = child_states[i] * uint16(stride) + parent_states[i]
            table, tree_products = values[offset:], products[tree, start:stop]
            for i in range(len(tree_products)):
                tree_products[i] *= table[cells[i]]


@compile_loop  # type: ignore[untyped-decorator]
def add_cell_weights(tables: Array, states: Array, weights: Array, counts: Array) -> None:
    """Add `weights` to `counts` for each row `child, parent, stride, offset` of `tables`."""
    for index in range(len(tables)):
        child, parent, stride, offset = tables[index]
        child_states, parent_states, table = states[child], states[parent], counts[offset:]
        for i in range(len(weights)):
            table[uint64(child_states[i] * stride + parent_states[i])] += weights[i]
