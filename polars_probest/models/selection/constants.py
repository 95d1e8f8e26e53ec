"""Constants of the term search, tuned on the accuracy benchmark and other public data."""

DEFAULT_ALPHA, INTERACTION_ALPHA_MULTIPLIER = 4.0, 0.5
DEFAULT_SCORECARD_BIN_COUNT = 10

# From the second round on, the search stops at a round with a smaller relative loss decrease.
MAX_ROUND_COUNT, MIN_ROUND_IMPROVEMENT = 5, 0.02
MAX_MAIN_EFFECT_COUNT, MAX_PAIR_COUNT, MAX_TRIPLE_COUNT = 300, 20_000, 300
# The pairs that remain after the first screening; the pairs, and triples, that a round evaluates.
SCREENED_PAIR_COUNT, ROUND_SET_COUNT = 100, 10
INTERACTION_FOLD_COUNT = 5

# An entry is one class in one cell.
MAX_INTERACTION_CELL_COUNT, MAX_INTERACTION_ENTRY_COUNT = 10_000, 100_000
MAX_MAIN_EFFECT_ENTRY_COUNT = 20_000_000
# An integer feature with at most this many distinct values is also tried with one bin per value.
MAX_INTEGER_CODE_COUNT = 20_000
# A class is rare below this proportion of the majority class's weight.
RARE_CLASS_RATIO = 0.005
# The bins of a feature at 1,000 rows, and at most.
BIN_COUNT, MAX_BIN_COUNT = 20, 32
# Gaussian bandwidths at 1,000 rows, as proportions of an axis: of counts, and of Newton steps.
NARROW_BANDWIDTH, WIDE_BANDWIDTH = 0.05, 0.15
FIRST_STEP_BANDWIDTH, STEP_BANDWIDTH = 0.1, 0.03
# Ridge penalties of offsets: per cell of a table, and per coefficient of the linear model.
CELL_RIDGE_PENALTY, DISCRIMINANT_PENALTIES, LINEAR_STEP_PENALTIES = 1, (1, 30), (3, 30)

# A term must lower the held-out loss by this many nats, and by this proportion.
MIN_GAIN, MIN_RELATIVE_GAIN, MIN_RELATIVE_MAIN_EFFECT_GAIN = 0.4, 4e-4, 5e-5
# Complexity penalties in nats: per supervised edge, and for a main effect of over 64 cells.
MAIN_EFFECT_CUT_PENALTY, INTERACTION_CUT_PENALTY, LARGE_TERM_PENALTY = 1.0, 4.0, 4.0
# The expected part of a selected interaction's gain that is selection bias, in nats.
SELECTION_BIAS = 3.0
# The multiplicity penalty is a factor times the log of the number of feature sets. It applies in
# full if at least `NOISY_LOSS_RATIO` of the prior's loss remains.
MAIN_EFFECT_MULTIPLICITY_FACTOR, MULTIPLICITY_FACTOR, NOISY_LOSS_RATIO = 1.1, 1.6, 0.7
# Compression minimizes log(loss) + SIZE_PENALTY * log(BASE_CELL_COUNT + interaction cells).
SIZE_PENALTY, BASE_CELL_COUNT = 0.02, 200
# Under `max_bins`, adjacent bins or levels are merged if that costs fewer nats than this.
MIN_BIN_GAIN = 0.03
# The quantile bins that are merged under `max_bins`, and the bandwidth of their smoothed rates.
SCORECARD_CANDIDATE_COUNT, SCORECARD_BANDWIDTH = 48, 0.08
# A scorecard's rate steps have this height in log-odds, and must gain this many nats. They
# are not cross-fitted, so a lower threshold overfits a few hundred rows.
RATE_STEP_HEIGHT, MIN_RATE_STEP_GAIN = 2.0, 5.0

# Ridge penalties during the search: of biases, of main effects from counts, and of the rest.
# Large ones spread the weight over many terms, which averages out their noise.
SEARCH_RIDGE_PENALTIES = 1.0, 80.0, 20.0
# With more classes, neither biases nor offsets are fitted.
MAX_BIAS_CLASS_COUNT = 50


def compute_bandwidth_scale(row_count: float) -> float:
    """Return the factor on bandwidths: as for a kernel density, it is `row_count ** -0.2`."""
    return float((max(row_count, 1) / 1000) ** -0.2)
