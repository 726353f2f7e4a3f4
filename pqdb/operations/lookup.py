"""A search with no options but its effort and fields, with the least Python for each call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search.nearest import Answer, prepared, read_answer
from pqdb.indexes.text.view import corpus_of
from pqdb.inputs import options
from pqdb.operations import searching
from pqdb.query import fusion, scored, sides, slips
from pqdb.query.found import Step
from pqdb.query.local import Local
from pqdb.query.request import Request
from pqdb.results.hits import BM25, Hits, Layout, Lazy, Trail
from pqdb.rows.access import view_of
from pqdb.rows.view import SpaceView, View
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.arrays import whole_number
from pqdb.values.filters import query_text

_FLOAT32 = np.dtype(np.float32)
_MOST_REMEMBERED, _MOST_HITS = 256, 1 << 31
_ASKED = "recall", "nprobe", "candidates", "fields"
_KEYWORDS = Layout(BM25, ("text",))


class _About(NamedTuple):
    """What the hits of a prepared search have in common."""

    space: str
    rows: int
    k: int


def _trail(name: str, about: _About, answer: Answer) -> Trail:
    query, work = read_answer(answer)
    request, steps = (
        Request(vectors={about.space: query[None]}),
        [sides.vector_step(about.space, 1, about.rows, work)],
    )
    return searching.trail_of(name, request, request.vectors, about.rows > about.k, steps)


def look_up(
    txn: Transaction, environment: Environment, name: str, query: Any, asked: tuple[Any, ...]
) -> Hits:
    """`asked` is the space, k, recall, nprobe, candidates and fields.

    They are checked once for each view, and a float32 query by the kernel.
    """
    view = view_of(environment, txn, name)
    ready = view.lookups.get(asked)
    if ready is None:
        local, given = Local(txn, view, name), dict(zip(_ASKED, asked[2:], strict=True))
        space, request = options.space_name(local.spaces, asked[0]), options.request(asked[1], given)
        request.vectors = {space: inputs.query(query, local.spaces[space]).copy()}
        local.check(request)
        lookup = prepared(txn, local.space(space), sides.need_of(request))
        if lookup is None:
            return searching.page(local, request, None, name, request.vectors)
        if len(view.lookups) > _MOST_REMEMBERED:
            view.lookups.clear()
        about = _About(space, local.space(space).count, request.k)
        ready = view.lookups[asked] = lookup, searching.layout_of(local, request), about
    lookup, layout, about = ready
    if type(query) is not np.ndarray or query.dtype is not _FLOAT32 or query.shape != lookup.shape:
        query = inputs.query(query, lookup.space)[0]
    try:
        answer = lookup(txn, view, query)
        return Hits(answer[0], layout, (_trail, name, about, answer))
    except InvalidInput:
        inputs.query(query, lookup.space)  # says what is wrong with it
        raise


def look_up_again(view: View, name: str, query: np.ndarray, asked: tuple[Any, ...]) -> Hits | None:
    """The same, if it has been prepared and needs no transaction."""
    ready = view.lookups.get(asked)
    if ready is None or (answer := ready[0].again(query)) is None:
        return None
    return Hits(answer[0], ready[1], (_trail, name, ready[2], answer))


def _text_trail(
    name: str,
    text: str,
    vectors: dict[str, np.ndarray],
    more: bool,
    work: tuple[int, int],
    near: Hits | None = None,
) -> Trail:
    steps: Sequence[Step] = [*(() if near is None else near._followed().steps), sides.keyword_step(*work)]
    return searching.trail_of(name, Request(vectors=vectors, texts=[text]), vectors, more, steps)


def look_up_text(
    txn: Transaction, environment: Environment, name: str, text: Any, k: int, fields: frozenset[str] | None
) -> Hits:
    view, k, text = view_of(environment, txn, name), min(k, _MOST_HITS), query_text(text, "text")
    query = corpus_of(txn, view).query(txn, text)
    slips.warn(Local(txn, view, name), None, text=True)
    slots, scores = query.best(k + 1)
    layout = _KEYWORDS if fields is None else _KEYWORDS._replace(fields=fields)
    trail: Lazy = _text_trail, name, text, {}, len(slots) > k, (view.count, query.entries)
    return Hits(scored.best_hits(txn, view, slots, scores, k), layout, trail)


def look_up_both(
    txn: Transaction, environment: Environment, name: str, vector: Any, text: Any, asked: tuple[Any, ...]
) -> Hits:
    view, k, text = (
        view_of(environment, txn, name),
        min(whole_number(asked[1], "k"), _MOST_HITS),
        query_text(text, "text"),
    )
    query, depth = corpus_of(txn, view).query(txn, text), fusion.depth_for(k)
    slips.warn(Local(txn, view, name), None, text=True)
    part = options.space_name(view.head.spaces, asked[0])
    space = SpaceView(view, view.head.spaces[part])
    if type(vector) is not np.ndarray or vector.dtype is not _FLOAT32 or vector.shape != (space.dim,):
        vector = inputs.query(vector, space.blocks)[0]
    near = look_up(txn, environment, name, vector, (asked[0], depth, *asked[2:]))
    by_text, vectors = scored.best_hits(txn, view, *query.best(depth), depth), {part: vector[None].copy()}
    hits, scale = fusion.fused(txn, space, vector, query, near._packed, by_text, k)
    if fusion.is_in_doubt(space, hits, near._packed, by_text, depth, scale, None, asked[2]):
        request = options.request(k, dict(zip(_ASKED, asked[2:], strict=True)))
        request = request.but(vectors=vectors, texts=[text], scales=[scale])
        return searching.page(Local(txn, view, name), request, None, name, vectors)
    layout = Layout(space.metric, (part, "text 2" if part == "text" else "text"), asked[5])
    more = fusion.has_more(near._packed, by_text, k)
    return Hits(hits, layout, (_text_trail, name, text, vectors, more, (view.count, query.entries), near))
