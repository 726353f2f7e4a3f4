"""Bounds for terms that multiply. The threshold algorithm needs a sum, so one stands in for the product.

A row scores S x M, where M is the product of its factors and S the sum of all else, each later addend divided
by the factors before it. Its levels bound S + slope x ln M. To reach a score, a row needs S >= score / M, so
that sum must reach the least of score / M + slope x ln M over all M that occur. This holds for any slope.
It is tight where the slope is about the S of the best rows.

Where a search divides the scores below 0, such a row scores S / M, and needs S >= score x M.
"""

import math

from pqdb.kernels.compiler import helper
from pqdb.query.score.kernels.functions import WIDEST, exponential, signed_logarithm
from pqdb.query.score.kernels.structs import Ranking

LEAST_FACTOR = 1 / 64  # a smaller one is bounded by this, which holds for scores above 0


@helper
def note_factors(ranking: Ranking, least: float, most: float) -> None:
    """The range of one more term. Under a negative factor the worst rows may win, so all are scored."""
    ranking.least_factor = max(ranking.least_factor * max(least, LEAST_FACTOR), 1 / WIDEST)
    ranking.most_factor = min(ranking.most_factor * most, WIDEST)
    if least < LEAST_FACTOR:
        ranking.may_vanish = 1
    reverses = least < 0 and not ranking.divides
    if reverses or ranking.least_factor <= 1 / WIDEST or ranking.most_factor >= WIDEST:
        ranking.exhaustive = 1


@helper
def multiplier_range(ranking: Ranking) -> tuple[float, float]:
    """The least and the most that the factors so far can multiply a score by."""
    least, most = ranking.least_factor, ranking.most_factor
    return (min(least, 1 / most), max(most, 1 / least)) if ranking.divides else (least, most)


@helper
def before_factor(ranking: Ranking, score: float, factor: float) -> float:
    return score * factor if ranking.divides and score < 0 else score / factor


@helper
def sum_at(ranking: Ranking, score: float, factor: float) -> float:
    return before_factor(ranking, score, factor) + ranking.slope * signed_logarithm(factor)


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


@helper
def sum_needed_at(ranking: Ranking, score: float, by_terms: float) -> float:
    """The same for the rows whose levels stand for `by_terms` at most, as if they all had that.

    Where every term multiplies, that bounds M itself, so nothing is lost by standing in for the product.
    """
    gains_by_factor = score > 0 or (ranking.divides and score > -math.inf)
    if not (ranking.only_multiplies and ranking.slope > 0 and gains_by_factor):
        return sum_needed(ranking, score)
    factor = max(min(exponential(by_terms / ranking.slope), ranking.most_factor), ranking.least_factor)
    needed = before_factor(ranking, score, factor)
    return by_terms + needed - 1e-12 * (abs(needed) + abs(by_terms))
