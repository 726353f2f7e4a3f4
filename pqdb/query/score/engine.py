"""Finding the rows with the best whole score: in the kernel, or in NumPy while a collection is small."""

import time
from functools import partial

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.threads import in_chunks
from pqdb.platform import locks
from pqdb.query.found import Found, Step
from pqdb.query.request import Request
from pqdb.query.score.formula import Formula
from pqdb.query.score.ranker import EVERY_ROW, KERNEL, Question, Ranker, packed_term, seeks_far
from pqdb.rows import packed
from pqdb.rows.selection import Scope, mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

# NumPy serves small collections until it has cost as much time as compiling would have.
_MOST_PLAIN_ROWS, _MOST_PLAIN_SECONDS = 12_800, 8.0
_plain_seconds = 0.0
Answer = tuple[bytes, bool, Step]


def stays_plain(formula: Formula) -> bool:
    if any(space.keep == "codes" and seeks_far(formula, name) for name, space in formula.spaces.items()):
        return True  # NumPy decodes the rows
    is_small = formula.view.count < _MOST_PLAIN_ROWS and _plain_seconds < _MOST_PLAIN_SECONDS
    return is_small and not loader.is_ready(KERNEL)


def _answer_plainly(formula: Formula, scope: Scope, number: int) -> Answer:
    global _plain_seconds
    started, slots, k = time.perf_counter(), formula.slots_in(scope, number), formula.request.k
    hits = formula.best(number, slots, k + 1)
    _plain_seconds += time.perf_counter() - started
    step = Step(EVERY_ROW, 1, len(slots), measured=len(slots) * len(formula.spaces))
    return packed.first(hits, k), packed.count(hits) > k, step


def _answer(
    formula: Formula, scope: Scope, ranker: Ranker, terms: bytes, lock: locks.Lock, number: int
) -> Answer:
    with lock:
        words = formula.words(number)
    bm25 = None if words is None else words.all_scores(mask_size(formula.view))
    if bm25 is not None and not formula.spaces and formula.max_distance < 0:
        bm25[bm25 < -formula.max_distance] = 0  # a hit's distance is minus its BM25
    vectors = [rows[number] for rows in formula.request.vectors.values()]
    excluded = None if scope.excluded is None else scope.excluded.row(number).astype(np.int64)
    text = bm25, formula.scale(number).per_bm25
    question = Question(vectors, formula.shares(number), terms, scope.allowed, excluded, *text)
    return ranker(formula.txn, formula.view, question, lock)


def rank(txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
    formula, count, answers = Formula(txn, view, request), request.queries, list[Answer]()
    while len(answers) < count and stays_plain(formula):
        answers.append(_answer_plainly(formula, scope, len(answers)))
    if (done := len(answers)) < count:
        ranker = Ranker(formula, view.count if scope.allowed is None else scope.allowed.count)
        terms = b"".join(map(packed_term, request.boost, formula.columns))
        answer = partial(_answer, formula, scope, ranker, terms, locks.Lock())
        threads = 1 if txn.writable else request.threads  # a write transaction stays on its thread
        answers += in_chunks(lambda start, _: answer(done + start), count - done, 1, threads)
    return Found(*zip(*answers, strict=True))
