"""Searching by a question, scoring the hits again, and giving them their context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs import options as checks
from pqdb.inputs.models import StoredModel, text_of
from pqdb.operations import reading, searching
from pqdb.query import slips
from pqdb.query.found import Layout
from pqdb.query.local import Local
from pqdb.results.hits import BatchHits, Hits, LazyOrigin, Origin
from pqdb.results.records import Record
from pqdb.rows import packed
from pqdb.rows.head import main_space
from pqdb.texts import passages
from pqdb.texts.handle import Handle, loader_of, models_and_text
from pqdb.values import filters
from pqdb.values.arrays import describe, python_list, whole_number
from pqdb.values.metadata import Id, unpack_metadata

_RERANK_DEPTH = 50
_RERANKED = ("rerank",)  # the parts of such a score


class _Finish(NamedTuple):
    """What is done with the hits once they are ranked."""

    k: int
    rerank: Callable[[str, list[str]], Any] | None
    depth: int  # how many hits to rank
    offset: int
    pinned: Mapping[Any, int]
    context: int | None

    @classmethod
    def taken_from(cls, options: dict[str, Any], k: Any) -> "_Finish":
        rerank, depth, context = (options.pop(name, None) for name in checks.QUESTION_OPTIONS)
        context = None if context is None else whole_number(context, "context", 0)
        if rerank is None:
            if depth is not None:
                raise InvalidInput("rerank_depth needs rerank, the function that scores the hits again")
            return cls(k, None, k, 0, {}, context)
        if not callable(rerank):
            raise InvalidInput(f"rerank must be a function of a question and texts, got {describe(rerank)}")
        for name in ("after", "order_by"):
            if options.get(name) is not None:
                raise InvalidInput(f"rerank decides the order of the hits, so it cannot go with {name}")
        k, offset = whole_number(k, "k"), whole_number(options.pop("offset", None) or 0, "offset", 0)
        depth = _RERANK_DEPTH if depth is None else whole_number(depth, "rerank_depth")
        return cls(k, rerank, max(depth, offset + k), offset, options.get("pinned") or {}, context)


def _asked_spaces(local: Local, query: Any, weights: Any) -> list[str]:
    """Those that a plain question means."""
    models, text_fields = models_and_text(local)
    if not models:
        problem = f"{local.name!r} has no model to turn text into a vector, got {describe(query)}"
        advice = "pass it as text= to search by its words" if text_fields else "pass a vector"
        raise InvalidInput(problem, advice=advice)
    if weights:
        return list(checks.space_weights(weights))
    if (name := main_space(local.spaces)) in models or (name := main_space(models)):
        return [str(name)]
    known = ", ".join(map(repr, models))
    raise InvalidInput(
        f"several spaces have a model, so name one of {known}", advice="pass {space: question}"
    )


def _model_of(local: Local, space: Any) -> StoredModel:
    name, models = checks.space_name(local.spaces, space), models_and_text(local)[0]
    if name not in models:
        raise InvalidInput(f"the space {name!r} has no model to turn a str into a vector")
    if local.view.count and not local.space(name).count:
        fields = ", ".join(map(repr, models[name].fields))
        problem = f"no row has a vector in {name!r}: none has text in {fields}, or embed() is still to be run"
        slips.warn_caller(problem)
    return models[name]


def _questions(given: Any, is_batch: bool) -> list[str] | None:
    """None for vectors."""
    if not checks.is_question(given):
        return None
    if not is_batch and not isinstance(given, str):
        raise InvalidInput(f"expected a vector of numbers or one question, got {describe(given)}")
    values = [given] if isinstance(given, str) else python_list(given, "queries")
    questions = [filters.query_text(each, "a question") for each in values]
    if not all(question.strip() for question in questions):
        raise InvalidInput("a question is empty")
    return questions


class _Search:
    """One call of `search` or `search_many`, with its questions embedded. It runs inside a snapshot."""

    def __init__(self, handle: Handle, query: Any, k: Any, given: Mapping[str, Any], is_batch: bool) -> None:
        self._handle, self.options, self.query = handle, dict(given), query
        self.finish = _Finish.taken_from(self.options, k)
        for name in ("among", "where_each"):  # `context` reads them a second time
            if isinstance(self.options.get(name), Iterator):
                self.options[name] = list(self.options[name])
        among = None if self.finish.context is None else self.options.get("among")
        self._among = None if among is None else set(inputs.id_list(among))
        models, text_fields = handle._read(models_and_text)
        self._fields: Sequence[str] = text_fields or next(
            (model.fields for model in models.values()), ["text"]
        )
        self._questions: list[str] | None = None
        if checks.has_question(query):
            self._embed(is_batch, bool(text_fields))
        elif not isinstance(words := self.options.get("text_each"), str | None):
            self.options["text_each"] = self._questions = python_list(words, "text_each")
        if self.finish.rerank and self._questions is None and self.options.get("text") is None:
            raise InvalidInput("rerank needs a question", advice="pass a str as the query, or as text=")

    def _embed(self, is_batch: bool, has_text_index: bool) -> None:
        handle, options, by_space = self._handle, self.options, self.query
        if not isinstance(by_space, Mapping):
            by_space = dict.fromkeys(
                handle._read(_asked_spaces, self.query, options.get("weights")), self.query
            )
        self.query, has_vectors = dict(by_space), options.get("text_weight") != 1 or not has_text_index
        for space, values in by_space.items():
            if questions := _questions(values, is_batch):
                model = handle._read(_model_of, space)
                self._questions, self._fields = questions, model.fields
                if has_vectors:
                    vectors = loader_of(handle._connection).encoder(model).questions(questions)
                    self.query[space] = vectors if is_batch else vectors[0]
        if has_text_index and self._questions and options.get("text") is options.get("text_each") is None:
            options |= {"text_each": self._questions} if is_batch else {"text": self._questions[0]}
        if not has_vectors:  # so that words find rows while the model is missing
            self.query = options["text_weight"] = options["weights"] = None

    def _scores(self, question: str, found: bytes) -> np.ndarray:
        assert self.finish.rerank is not None
        texts = [text_of(unpack_metadata(each), self._fields) for each in packed.metadata(found)]
        given = self.finish.rerank(question, texts)
        try:
            scores = np.array([float(score) for score in given])
        except (TypeError, ValueError):
            raise InvalidInput(f"rerank must give a number for each text, got {describe(given)}") from None
        if len(scores) != len(texts) or not np.isfinite(scores).all():
            raise InvalidInput(f"rerank must give a finite number for each of {len(texts)} texts")
        return scores

    def reranked(self, found: bytes, number: int = 0) -> bytes:
        """The packed hits of a query."""
        finish = self.finish
        if finish.rerank is None or not packed.count(found):
            return found
        scores = self._scores(self._questions[number] if self._questions else self.options["text"], found)
        ids, details = packed.ids(found), packed.details(found)
        own = np.column_stack([details[:, 0] if details.size else packed.distances(found), scores])
        scored = packed.pack(packed.slots(found), -scores, ids, packed.metadata(found)) + own.tobytes()
        order = [
            place for place in np.argsort(-scores, kind="stable").tolist() if ids[place] not in finish.pinned
        ]
        for place in (place for place, id in enumerate(ids) if id in finish.pinned):
            order.insert(place, place)
        return packed.take(scored, order[finish.offset : finish.offset + finish.k])

    def layout(self, ranked: Layout, found: Sequence[bytes]) -> Layout:
        if self.finish.context is not None:
            ranked = ranked._replace(contexts=self._handle._read(self._contexts, found))
        return ranked._replace(parts=_RERANKED) if self.finish.rerank else ranked

    def _allowed(self, local: Local, rows: list[Record], queries: list[int]) -> list[Record]:
        """Those that `among` and the filters of these queries let through."""
        options, ids = self.options, [row.id for row in rows]
        each = None if options.get("where_each") is None else list(options["where_each"])
        for where in (options.get("where"), *(each[number] for number in queries if each)):
            if where is not None and ids:
                ids = reading.ids_matching(local, ids, filters.parse(where))
        among = self._among
        return [row for row in rows if row.id in ids and (among is None or row.id in among)]

    def _contexts(self, local: Local, found: Sequence[bytes]) -> dict[Id, str]:
        queries: dict[Id, list[int]] = {}  # that found each row
        for number, hits in enumerate(found):
            for id in packed.ids(hits):
                queries.setdefault(id, []).append(number)
        contexts, count = {}, self.finish.context or 0
        for row in filter(None, reading.get(local, list(queries), reading.Parts(None, False))):
            before, after = (
                self._allowed(local, passages.neighbours(local, row, side, count), queries[row.id])
                for side in ("previous", "next")
            )
            fields = ["text"] if passages.own_part(row) else self._fields
            texts = (text_of(each.metadata, fields) for each in (*reversed(before), row, *after))
            contexts[row.id] = "\n\n".join(texts)
        return contexts

    def origin(self, ranked: Any) -> Any:
        return (_without_cursor, ranked) if self.finish.rerank else ranked


def _without_cursor(origin: LazyOrigin, *number: int) -> Origin:
    return origin[0](*origin[1:], *number)._replace(start=None)


def search(handle: Handle, query: Any, k: Any, options: Mapping[str, Any]) -> Hits:
    environment = handle._connection.environment
    with environment.snapshot():  # so that the model, the hits and their neighbours are of one commit
        own = _Search(handle, query, k, options, is_batch=False)
        hits = searching.search(
            environment, handle.name, own.query, checks.request(own.finish.depth, own.options)
        )
        found = own.reranked(hits._packed)
        layout, origin = own.layout(hits._layout, [found]), own.origin(hits._lazy_origin)
        return Hits(found, layout, origin, hits._text, hits._summary)


def within(handle: Handle, query: Any, max_distance: Any, min_score: Any, where: Any, space: Any) -> Hits:
    """By the question's vector alone."""
    with handle._connection.environment.snapshot():
        own = _Search(handle, query if space is None else {space: query}, 1, {}, is_batch=False)
        return handle._read(searching.within, own.query, max_distance, min_score, where, None)


def search_many(handle: Handle, queries: Any, k: Any, options: Mapping[str, Any]) -> BatchHits:
    with handle._connection.environment.snapshot():
        own = _Search(handle, queries, k, options, is_batch=True)
        batch = handle._read(searching.search_many, own.query, own.finish.depth, own.options)
        found = [own.reranked(each, number) for number, each in enumerate(batch._packed)]
        layout, origin = own.layout(batch._layout, found), own.origin(batch._lazy_origin)
        return BatchHits(found, layout, origin, None, batch._texts, batch._summaries)
