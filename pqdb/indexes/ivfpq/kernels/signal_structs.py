"""The stop rule's inputs: what one query's own search shows of how much it still misses.

No signal has a unit, so the same weights serve any data. The *k-th* is the k-th best estimate of the allowed
rows, and the *good* rows are the best 2 k + 16 of them, of which the *last good* is the worst. After any
change here or in `signals.py`, fit the weights again: python -m tools.stop_rule
"""

from pqdb.kernels.abi import Float32s, Struct

SIGNALS, UNITS = 32, 64  # the most inputs of a network, and its rectified units
# A network's weights are rows of UNITS numbers: one row for each signal, and then these.
BIASES, OUTPUTS, DIRECT, LIMITS, GAINS, WEIGHT_ROWS = range(SIGNALS, SIGNALS + 6)


class CellSignals(Struct):
    """While cells are scanned. A *width* is how much scores vary within a cell, and a *step* how much the
    best scores of the later blocks do."""

    # The chance that a row beats the k-th, summed over unscanned cells, against the same over scanned ones.
    unscanned_slow_tail: float
    unscanned_middling_tail: float
    unscanned_fast_tail: float
    unscanned_by_score: float
    unscanned_to_later_half: float
    unscanned_to_later_half_by_score: float
    nearest_cell_distance: float
    hits_in_last_three_quarters: float
    hits_in_last_half: float
    good_in_last_three_quarters: float
    good_in_last_half: float
    good_in_last_quarter: float
    unfiltered_good_in_last_half: float
    good_met_once: float  # of rows in two cells. Meeting them twice shows that few are unmet.
    hits_met_once: float
    k: float
    refused_per_good: float
    refused_per_row: float  # in the whole collection
    cells_scanned: float
    scanned_to_unscanned: float
    next_cell_past_kth_in_widths: float
    first_cell_past_kth_in_widths: float
    last_good_past_kth_in_widths: float
    step_in_widths: float
    later_half_past_kth_in_steps: float
    best_of_later_half_past_kth_in_steps: float
    next_cell_past_kth_in_steps: float
    next_cell_past_first_in_steps: float
    width: float  # against what the cells' spreads would suggest
    unseen_share: float  # of the query's distance, along axes that the codes leave out
    is_dot: float
    rows_in_two_cells: float


class WalkSignals(Struct):
    """While the graph is walked. The *next* row is the best that has not been expanded, and an *error* is
    the usual one of an estimate."""

    k: float
    expanded: float
    expanded_per_good: float
    met_per_expanded: float  # by edges
    hits_from_edges: float  # and not from the scan
    good_from_edges: float
    good_from_later_edges: float  # the later half of those that were followed
    cells_scanned: float  # for seeds
    next_cell_past_kth_in_errors: float
    lately_met_per_expanded: float  # few, where the walk keeps coming back to the same rows
    hits_in_last_three_quarters: float
    hits_in_last_half: float
    good_in_last_half: float
    good_in_last_quarter: float
    refused_per_good: float
    refused_per_row: float
    next_past_kth_in_errors: float
    next_past_last_good_in_errors: float
    last_good_past_kth_in_errors: float
    kth_past_best_in_errors: float
    good_met_once: float
    next_past_kth: float  # as a share of the k-th's squared distance
    last_good_past_kth: float
    kth_against_nearest_cell: float
    waiting_within_an_error: float  # of the next, per expanded row
    waiting_within_two_errors: float
    waiting_within_twice_the_gap: float  # from the k-th to the next
    later_cell_past_first_in_errors: float  # small, where many cells are about as near
    last_good_past_first_cell_in_errors: float
    unseen_share: float
    table_energy: float  # low where the codewords ignore the query's direction
    is_dot: float


class CandidateSignals(Struct):
    """While candidates are measured. The *edge* is the worst estimate among them, and the *margin* how far
    past the k-th distance a row with that estimate should lie. *Noise* is the error of this query's
    estimates, *usual* that of the index, and *worst* what the rows that the codes fit worst could have."""

    k: float
    measured_per_hit: float
    repeats_per_measured: float
    hits_in_worse_half: float
    hits_near_edge: float
    margin_in_noise: float
    span_in_noise: float  # from the median estimate to the edge
    largest_surprise_in_noise: float
    worse_half_past_kth: float
    best_of_worse_half_past_kth: float
    worse_half_noise: float
    worse_half_drift: float
    best_before_kth_in_noise: float
    noise_in_usual: float
    margin_in_usual: float
    span_in_usual: float
    edge_past_kth_in_usual: float
    unseen_share: float
    is_dot: float
    estimated_per_measured: float
    margin_in_worst: float
    span_in_worst: float
    noise_in_worst: float
    edge_past_kth_in_worst: float
    worst_to_usual_error: float
    measured: float
    nearest_cell_in_code_errors: float
    errors_follow_estimates: float
    estimates_spread_in_noise: float
    unseen_to_seen_length: float
    table_energy: float
    leaves_many_out: float  # since those are often the nearest


class Rule(Struct):
    """The stop rule's networks, and what each was last shown."""

    cell_weights: Float32s
    cell_signals: CellSignals
    walk_weights: Float32s
    walk_signals: WalkSignals
    candidate_weights: Float32s
    candidate_signals: CandidateSignals
    squashed: Float32s  # [SIGNALS]
