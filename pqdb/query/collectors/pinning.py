"""Pinned rows, which stand at given places among the hits whatever they score."""

from collections.abc import Sequence
from functools import partial

from pqdb.query import scope
from pqdb.query.found import Found
from pqdb.query.page.matches import queries_of
from pqdb.query.plan import plan_for
from pqdb.query.request import Request
from pqdb.query.retrievers.base import Retriever
from pqdb.query.score.formula import Scorer
from pqdb.query.source import Rank, Source
from pqdb.rows import packed
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def _pinned_hits(txn: Transaction, view: View, request: Request) -> bytes:
    """Those that pass the filters, with the scores that they would have."""
    among = request.pinned.keys() if request.among is None else request.pinned.keys() & request.among
    allowed = scope.by_filters(txn, view, request.but(among=list(among))).of_query(0)
    plan, slots = plan_for(view, request), allowed.mask(txn, view).nonzero()[0]
    scorer = Scorer(plan.formula, txn, view, request, 0, queries_of(txn, view, request))
    return scorer.as_hits(slots, with_details=not isinstance(plan.ranker, Retriever))


def _placed(request: Request, ranked: bytes, pinned: Sequence[bytes]) -> list[int]:
    """The places of all the hits, counted through `ranked` and then `pinned`, in their order."""
    places, ids = list(range(packed.count(ranked))), [id for part in pinned for id in packed.ids(part)]
    for position, place in sorted((request.pinned[id], place) for place, id in enumerate(ids, len(places))):
        places.insert(max(position - len(request.seen.ids), 0), place)
    return places


def applies(request: Request) -> bool:
    return bool(request.pinned)


def collect(source: Source, request: Request, rank: Rank) -> Found:
    others = rank(request.but(exclude=[*request.exclude, *request.pinned]))
    found = Found(steps=others.steps)
    for number, (ranked, more) in enumerate(zip(others, others.more, strict=True)):
        pinned = source.ask(partial(_pinned_hits, request=request.one(number)))
        places = _placed(request, ranked, pinned)
        found.add(packed.gather([ranked, *pinned], places[: request.k]), more or len(places) > request.k)
    return found
