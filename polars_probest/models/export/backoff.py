"""The joint model's back-off as a finite automaton, with one transition per feature.

A state is a set of occupied cells, initially all of them. Each feature value restricts the state
to the cells that have that value. An unseen value leaves the state unchanged, and a value that
none of its cells has makes it final.
"""

import numpy as np

from polars_probest.models.export.limits import validate_export_size
from polars_probest.models.factors.terms import BackoffTerm
from polars_probest.schema.axis import CodeArray

# States overlap, so their (state, cell) pairs can need more memory than the transitions.
_MAX_PAIRS_PER_NUMBER = 4


def build_backoff_automaton(
    term: BackoffTerm, max_number_count: int
) -> tuple[list[CodeArray], list[CodeArray]]:
    """Return, per axis, the transition matrix and the codes of a row that ends in each state.

    States are numbered from 1. `transition[state - 1, code]` is the next state, negated if final.
    """
    cells = term.counts.select_entries(term.counts.factorize_cells()[0])
    # A state is identified by the sum of its cells' hashes, so that equal sets are merged.
    cell_hashes = np.random.default_rng(0).integers(2**64, size=len(cells.weights), dtype=np.uint64)
    state_hashes = cell_hashes.sum(keepdims=True)
    pair_states, pair_cells = np.zeros(len(cell_hashes), np.int64), np.arange(len(cell_hashes))
    state_codes = np.array([[axis.unseen_code] for axis in cells.axes])
    transitions: list[CodeArray] = []
    for i, axis in enumerate(cells.axes):
        state_count = len(state_hashes)
        number_count = sum(matrix.size for matrix in transitions) + state_count * axis.code_count
        number_count = max(number_count, len(pair_cells) // _MAX_PAIRS_PER_NUMBER)
        validate_export_size(number_count, max_number_count, "numbers")

        # An edge is the flat index of a (state, code) combination that some cell has.
        pair_keys = pair_states * axis.code_count + cells.codes[i][pair_cells]
        edges, pair_edges = np.unique(pair_keys, return_inverse=True)
        target_hashes = np.zeros(len(edges), np.uint64)
        np.add.at(target_hashes, pair_edges, cell_hashes[pair_cells])
        all_hashes = np.append(state_hashes, target_hashes)
        _, first_indices, inverse = np.unique(all_hashes, return_index=True, return_inverse=True)
        # For each edge, the first edge with the same target; negative for an existing state.
        first_edges = first_indices[inverse[state_count:]] - state_count
        is_new = first_edges == np.arange(len(edges))
        new_offsets = (is_new.cumsum() - 1)[first_edges.clip(0)]
        targets = state_count + np.where(first_edges < 0, first_edges, new_offsets)

        matrix = np.repeat(-np.arange(1, state_count + 1)[:, None], axis.code_count, axis=1)
        matrix[:, axis.unseen_code] *= -1
        matrix.flat[edges] = targets + 1
        nearest_codes = term.nearest_codes[i]
        is_seen = term.observed_masks[i][nearest_codes]
        transitions.append(matrix[:, np.where(is_seen, nearest_codes, axis.unseen_code)])

        new_codes = state_codes[:, edges[is_new] // axis.code_count]
        new_codes[i] = edges[is_new] % axis.code_count
        state_codes = np.hstack([state_codes, new_codes])
        state_hashes = np.append(state_hashes, target_hashes[is_new])
        pair_states = np.append(pair_states, targets[pair_edges[is_new[pair_edges]]])
        pair_cells = np.append(pair_cells, pair_cells[is_new[pair_edges]])
    return transitions, list(state_codes)
