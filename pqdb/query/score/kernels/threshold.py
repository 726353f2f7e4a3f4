"""The best rows by a score of several parts: Fagin's threshold algorithm, on estimates.

Rows are seen through *sources*: each space's index, nearest first, and the levels, highest terms first.
A seen row is estimated in every other space. The sources go deeper, the cheapest first, until the most that
they could still give adds up to less than the k-th best score. Then the best estimates are measured.
"""

import math

from pqdb.indexes.ivfpq.kernels.rough import logarithm
from pqdb.indexes.ivfpq.kernels.structs import OPEN
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles_at,
    square_root,
)
from pqdb.query.retrievers.kernels import write_best
from pqdb.query.score.kernels.candidates import (
    bring_forward,
    count_from,
    keep_best,
    kth_best,
    see_above,
    set_bar,
    set_kth,
    watched_rows,
)
from pqdb.query.score.kernels.parts import (
    add_parts,
    can_scan,
    cut_at,
    cut_for,
    deepen,
    find_distances,
    is_exhausted,
    last_cut,
    scan_on,
    see_uncoded,
    share_at,
    share_of,
    unseen_bound,
)
from pqdb.query.score.kernels.products import sum_needed_at
from pqdb.query.score.kernels.structs import BATCH, BLOCK_SHIFT, PART_SHIFT, TOP, Part, Ranking, Term
from pqdb.query.score.kernels.terms import add_terms, find_shares, gain_from, level_of, set_levels
from pqdb.rows.kernels import start_hits
from pqdb.rows.structs import NEEDS_ROOM, Records

# Choosing the next source:
_FEWEST_DRAWN = 200  # rows
_MOST_OVERDRAWN = 2.5  # times the rows that a draw wants, beyond which a level is left for the next
_DEEPER = 3  # times as many rows of a space, at each step
_TERM_COST, _LEVEL_COST = 4.0, 0.02  # rough nanoseconds a row
_NEXT_STEP_COST = 2.5  # of a space, in times what it has cost so far
_ELSEWHERE_COST = 6  # times that, where the rows of the next level seem to lie far from the query
_OVERSHOOT = 1.05  # a space goes so much further than needed

# Scanning more cells:
# Of the best rows, so many times the share that may be missed can come from the later half of the cells.
_LATE_HITS = 3.0
# The share of a space's rows up to the cut that may come from the later half of its cells: with nothing
# missed, more for each share missed, and at most.
_LATE_ROWS, _LATE_ROWS_A_MISS, _MOST_LATE_ROWS = 0.2, 3.0, 0.4

# The margin for the errors of estimates:
_MARGIN_SHARE = 0.5  # an unseen row seldom has the most in every source, and the worst estimate
_FADING = 0.96  # of earlier errors at each new one, as the next rows will be like the latest
_FEWEST_ERRORS = 8  # before the margin is trusted
_FEWEST_ERRORS_FOR_SPREAD = 1.5  # two, as earlier ones fade
_WIDTHS_OFFSET = 0.7  # the expected maximum of n normal errors is about sqrt(2 ln n) less this


@helper
def row_cost(ranking: Ranking, parts: Part) -> float:
    cost = _TERM_COST * (1 + ranking.term_count)
    for number in range(ranking.part_count):
        cost += advance(parts, number).row_cost
    return cost


@helper
def next_level(ranking: Ranking, parts: Part, needed: int) -> tuple[int, int]:
    """One that about doubles the work on levels, or stops short of a crowded one; and the rows down to it."""
    level, rows = ranking.level - 1, ranking.counts[ranking.level]
    wanted = max(ranking.drawn / row_cost(ranking, parts), _FEWEST_DRAWN)
    while level > needed and rows + ranking.counts[level] <= _MOST_OVERDRAWN * wanted:
        rows, level = rows + ranking.counts[level], level - 1
    return level, rows


@helper
def put_back(ranking: Ranking, first: int) -> None:
    """The newly drawn rows that their buckets flattered, at their true levels."""
    slots, scores, kept = ranking.slots, ranking.scores, first
    bound = ranking.floor + ranking.step * (ranking.level - 1e-6)
    for i in range(first, ranking.count):
        slots[kept], scores[kept] = slots[i], scores[i]
        if scores[i] < bound:
            ranking.levels[slots[i]] = level = min(level_of(ranking, scores[i]), ranking.level)
            ranking.counts[level] += 1
        else:
            kept += 1
    ranking.count = kept


@helper
def draw(ranking: Ranking, parts: Part, terms: Term, level: int) -> None:
    """See the rows over a level."""
    start, ranking.level = int64(0), level
    while start < ranking.size and not ranking.failure:
        first = ranking.count
        start = see_above(ranking, level, start, max(first, BATCH))
        add_terms(ranking, terms, first, ranking.count)
        if level and ranking.added_terms == ranking.term_count:
            put_back(ranking, first)
        ranking.drawn += (ranking.count - first) * row_cost(ranking, parts)
        add_parts(ranking, parts, terms, first, ranking.count, int64(-1))
        keep_best(ranking, first)
    ranking.drawn += ranking.size * _LEVEL_COST


@helper
def scan_where_late(ranking: Ranking, parts: Part, terms: Term) -> bool:
    """Scan on in a space if many of the best rows came only from the later half of its cells."""
    wanted = watched_rows(ranking)
    bar = kth_best(ranking.scores, ranking.count, wanted, wanted // 8, -math.inf)
    for number in range(ranking.part_count):
        part, late, watched = advance(parts, number), 0, 0
        if not (part.index.cells and part.gain and can_scan(ranking, part)):
            continue
        half = max(part.job.route.length // 2, 1)
        for i in range(ranking.count):
            if ranking.scores[i] >= bar and ranking.scores[i] > -math.inf:
                origin, watched = ranking.origins[i], watched + 1
                is_late = origin >> BLOCK_SHIFT >= half and origin >> PART_SHIFT & 255 == number
                late += is_late and origin & 255 <= ranking.level
        if late > _LATE_HITS * ranking.missed * watched:
            scan_on(ranking, parts, terms, number)
            return True
    return False


@helper
def widen(ranking: Ranking, parts: Part, terms: Term) -> bool:
    """Take one source further, unless no row that is yet to be seen is likely to be a hit."""
    if not ranking.level:
        return False
    set_kth(ranking)
    unseen = by_terms = ranking.floor + ranking.step * ranking.level
    for number in range(ranking.part_count):
        unseen += unseen_bound(ranking, advance(parts, number), number)
    excess = unseen - sum_needed_at(ranking, ranking.kth - ranking.margin * _MARGIN_SHARE, by_terms)
    if unseen == -math.inf or excess < 0:
        return scan_where_late(ranking, parts, terms)
    level, rows = next_level(ranking, parts, level_of(ranking, by_terms - excess) - 1)
    chosen, least_cost = -1, ranking.drawn + rows * row_cost(ranking, parts) + ranking.size * _LEVEL_COST
    for number in range(ranking.part_count):
        part = advance(parts, number)
        if not is_exhausted(ranking, part, number):
            cost = part.job.route.rows * part.scan_cost
            cost += part.depth * (row_cost(ranking, parts) - part.row_cost - _TERM_COST * ranking.term_count)
            cost *= _NEXT_STEP_COST
            # By now it should have seen enough of the next level's rows, so they lie elsewhere.
            if level and part.depth * rows > 2 * ranking.k * ranking.size:
                cost *= _ELSEWHERE_COST
            if cost < least_cost:
                least_cost, chosen = cost, number
    if chosen < 0:
        draw(ranking, parts, terms, level)
        return True
    part = advance(parts, chosen)
    # A little further than needed, and never so little that the cut would not move.
    needed = OPEN
    if excess < math.inf:
        needed = cut_for(part, unseen_bound(ranking, part, chosen) - _OVERSHOOT * excess - 1e-9 * abs(unseen))
    needed = min(max(needed, part.cut + 1e-5 * abs(part.cut) + 1e-30), last_cut(ranking, part, chosen))
    most_late = min(_LATE_ROWS + _LATE_ROWS_A_MISS * ranking.missed, _MOST_LATE_ROWS)
    deepen(ranking, parts, terms, chosen, _DEEPER * part.depth + 16, needed, most_late)
    return True


@helper
def rerank(ranking: Ranking, parts: Part, terms: Term) -> bool:
    """Measure the best estimates that may yet be hits, if there are any, and learn how wrong they were."""
    first, k = ranking.measured, ranking.k
    set_kth(ranking)
    needs_margin = ranking.part_count > 0 and not ranking.candidates
    # Estimates may all be exact, so the wait for errors is limited.
    is_blind = needs_margin and ranking.errors < _FEWEST_ERRORS and first < 4 * k + 64
    batch = max(first // 2, 8) if first else max(ranking.candidates, k + k // 4 + 4)
    bar = -math.inf if is_blind or not first else ranking.kth - ranking.margin
    unmeasured, count = advance(ranking.scores, first), ranking.count - first
    if count_from(unmeasured, count, bar) > batch:
        bar = kth_best(unmeasured, count, batch, int64(0), bar)
    last = bring_forward(ranking, first, bar)
    if last == first:
        return False
    for i in range(first, last):
        ranking.spare[i], ranking.scores[i] = ranking.scores[i], 0.0
    ranking.measured = last
    add_terms(ranking, terms, first, last)
    add_parts(ranking, parts, terms, first, last, int64(-1))
    for i in range(first, last):
        error = ranking.scores[i] - ranking.spare[i]
        if 1e-12 * abs(ranking.spare[i]) < abs(error) < 1e150:  # some estimates were exact
            ranking.errors = _FADING * ranking.errors + 1
            ranking.error_sum = _FADING * ranking.error_sum + error
            ranking.error_squares = _FADING * ranking.error_squares + error * error
    if ranking.errors > _FEWEST_ERRORS_FOR_SPREAD and not ranking.candidates:
        mean = ranking.error_sum / ranking.errors
        spread = square_root(
            max(ranking.error_squares - mean * ranking.error_sum, 0.0) / (ranking.errors - 1)
        )
        # The more estimates crowd near the k-th score, the more of them could be too low.
        widths = square_root(2.0 * logarithm(float32(2 + last / (k * ranking.missed)))) - _WIDTHS_OFFSET
        ranking.margin = max(mean + widths * spread, 0.5 * widths * spread)
    set_kth(ranking)
    set_bar(ranking)
    return True


@helper
def find_best(ranking: Ranking, parts: Part, terms: Term) -> None:
    ranking.level = TOP if ranking.term_count else 1
    for number in range(ranking.part_count):
        advance(parts, number).cut = -math.inf
        see_uncoded(ranking, parts, terms, advance(parts, number))
    for number in range(ranking.part_count):
        part = advance(parts, number)
        if not is_exhausted(ranking, part, number):
            ranking.scanned += part.job.route.rows
            while part.cut == -math.inf:  # the index's own rule has judged the cells for this depth
                deepen(ranking, parts, terms, number, max(2 * ranking.k + 4, ranking.candidates), OPEN, 1.0)
    if ranking.term_count:
        draw(ranking, parts, terms, next_level(ranking, parts, int64(1))[0])
    if not ranking.candidates:
        rerank(ranking, parts, terms)  # to learn the margin
    measured = -1
    while measured < ranking.measured:  # which may lower the k-th score, or widen the margin
        measured = ranking.measured
        while not ranking.failure and widen(ranking, parts, terms):
            pass
        while not ranking.failure and rerank(ranking, parts, terms):
            pass


@helper
def write_hits(ranking: Ranking, records: Records, parts: Part, terms: Term) -> int:
    """With details. Returns their size."""
    ranking.count = min(ranking.count, ranking.measured)
    set_kth(ranking)
    found = bring_forward(ranking, int64(0), ranking.kth)
    count, out = min(found, ranking.k - 1), address_of(ranking.output)
    width = 1 + ranking.part_count + ranking.term_count  # of a hit's details: a distance, and each share
    room = ranking.output_room - 8 * count * width
    ranking.has_more, ranking.first_wanted, ranking.last_wanted = found > count, 0, found
    if room < 16 + 32 * count:
        return NEEDS_ROOM
    size = write_best(
        records, ranking.slots, ranking.scores, found, count, int64(0), ranking.origins, out, room
    )
    if size < 0:
        return size
    slots, details, ranking.count = start_hits(out, count)[2], doubles_at(out + size), count
    for i in range(count):
        ranking.slots[i] = slots[i]
        details[i * width] = -terms.values[slots[i]] if ranking.needs_either else 0.0
    for number in range(ranking.term_count):
        find_shares(advance(terms, number), slots, count, ranking.distances)
        for i in range(count):
            details[i * width + 1 + ranking.part_count + number] = ranking.distances[i]
    vectors, scanned = ranking.vectors, ranking.scanned
    for number in range(ranking.part_count - 1, -1, -1):
        part = advance(parts, number)
        find_distances(ranking, part, int64(0), count)
        for i in range(count):
            distance = details[i * width] = ranking.distances[i]
            details[i * width + 1 + number] = share_of(part, distance) if distance < math.inf else part.absent
    ranking.vectors, ranking.scanned = vectors, scanned
    for i in range(count):
        own, score = advance(details, i * width + 1), 0.0
        for number in range(width - 1):
            if number >= ranking.part_count:
                term = advance(terms, number - ranking.part_count)
                own[number] = gain_from(ranking, term, own[number], score)
            score += own[number]
        if not (ranking.part_count or ranking.needs_either):  # with boosts alone, nothing else has a distance
            details[i * width] = -score
    return size + 8 * count * width


@helper
def prepare_products(ranking: Ranking, parts: Part, terms: Term) -> None:
    """Find the first term that multiplies, and start the slope from the shares of each space's best rows."""
    while ranking.added_terms < ranking.term_count and not advance(terms, ranking.added_terms).multiplies:
        ranking.added_terms += 1
    ranking.only_multiplies = ranking.term_count > 0
    for number in range(ranking.term_count):
        ranking.only_multiplies &= advance(terms, number).multiplies
    ranking.least_factor = ranking.most_factor = 1.0
    if ranking.added_terms == ranking.term_count:
        return
    for number in range(ranking.part_count):
        part = advance(parts, number)
        if part.index.cells and part.gain:
            part.cut = -math.inf
            cut = cut_at(part, 2 * ranking.k, float32(OPEN))[0]
            if cut < OPEN:
                ranking.slope += share_at(part, cut)


def rank(ranking: Ranking, records: Records, parts: Part, terms: Term) -> int:
    """Write the best rows as packed hits. Returns their size, or why it could not."""
    prepare_products(ranking, parts, terms)
    set_levels(ranking, terms)
    ranking.kth = ranking.min_score
    set_bar(ranking)
    if ranking.exhaustive:
        ranking.measured = ranking.size + 1
        draw(ranking, parts, terms, int64(0))
    else:
        find_best(ranking, parts, terms)
    return ranking.failure or write_hits(ranking, records, parts, terms)
