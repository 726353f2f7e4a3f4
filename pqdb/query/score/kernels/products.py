"""Bounds for terms that multiply. The threshold algorithm needs a sum, so one stands in for the product.

A row scores S x M, where M is the product of its factors and S the sum of all else, each later addend divided
by the factors before it. Its levels bound S + slope x ln M. To reach a score, a row needs S >= score / M, so
that sum must reach the least of score / M + slope x ln M over all M that occur. This holds for any slope.
It is tight where the slope is about the S of the best rows.

Where a search divides the scores below 0, such a row scores S / M, and needs S >= score x M.
"""

import math

from pqdb.indexes.text.kernels.scoring import logarithm
from pqdb.kernels.compiler import helper
from pqdb.query.score.kernels.structs import Ranking

LEAST_FACTOR = 1 / 64  # a smaller one is bounded by this, which holds for scores above 0
_WIDEST = 1e50  # beyond which, either way, a product is not worth bounding


@helper
def signed_logarithm(value: float) -> float:
    return logarithm(min(value, _WIDEST)) if value >= 1 else -logarithm(min(1 / value, _WIDEST))


@helper
def note_factors(ranking: Ranking, least: float, most: float) -> None:
    """The range of one more term. Under a negative factor the worst rows may win, so all are scored."""
    ranking.least_factor = max(ranking.least_factor * max(least, LEAST_FACTOR), 1 / _WIDEST)
    ranking.most_factor = min(ranking.most_factor * most, _WIDEST)
    if least < LEAST_FACTOR:
        ranking.may_vanish = 1
    reverses = least < 0 and not ranking.divides
    if reverses or ranking.least_factor <= 1 / _WIDEST or ranking.most_factor >= _WIDEST:
        ranking.exhaustive = 1


@helper
def multiplier_range(ranking: Ranking) -> tuple[float, float]:
    """The least and the most that the factors so far can multiply a score by."""
    least, most = ranking.least_factor, ranking.most_factor
    return (min(least, 1 / most), max(most, 1 / least)) if ranking.divides else (least, most)


@helper
def sum_at(ranking: Ranking, score: float, factor: float) -> float:
    before = score * factor if ranking.divides and score < 0 else score / factor
    return before + ranking.slope * signed_logarithm(factor)


@helper
def sum_needed(ranking: Ranking, score: float) -> float:
    """What a row's parts and levels must add up to, for it to reach a score."""
    if ranking.added_terms == ranking.term_count or score == -math.inf:
        return score
    if ranking.may_vanish and score <= 0 and not ranking.divides:
        return -math.inf
    least, most = ranking.least_factor, ranking.most_factor
    if score > 0 and ranking.slope > 0:
        needed = sum_at(ranking, score, min(max(score / ranking.slope, least), most))
    else:
        needed = min(sum_at(ranking, score, least), sum_at(ranking, score, most))
    return needed - 1e-12 * (abs(needed) + abs(ranking.slope))  # for rounding, since ties go by id
