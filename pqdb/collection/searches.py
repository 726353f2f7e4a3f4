"""The calls that search."""

from __future__ import annotations  # so that help() shows the types by their names

import functools
from collections.abc import Iterable, Iterator
from typing import Unpack

from numpy import ndarray

from pqdb.collection.base import Handle
from pqdb.collection.docstrings import with_options_of
from pqdb.inputs.options import is_for_texts
from pqdb.inputs.options import request as checked_request
from pqdb.operations import duplicates, evaluating, reading, recommending, searching, shortcut
from pqdb.query.local import Local
from pqdb.results.hits import BatchHits, Hits
from pqdb.results.records import Evaluation
from pqdb.types import (
    Examples,
    Filter,
    Id,
    Ids,
    PageOptions,
    Query,
    QuestionOptions,
    QuestionPageOptions,
    Questions,
    SearchOptions,
    SparseMatrix,
    Strategy,
    Vectors,
)


class Searches(Handle):
    """Searching"""

    def search(self, query: Query | None = None, k: int = 10, **options: Unpack[QuestionPageOptions]) -> Hits:
        """Find the best rows for a question, a vector, some words, or a vector and words.

        A search ranks the matching rows by one score, and every option combines with every other. On a large
        collection it may miss a row, as often as `recall` allows.

        Args:
            query: A vector, a question, or a dict of those by space. A question is a str that the
                collection's model embeds, and it is also the `text` if there is a text index. Leave it out
                to rank by `text` or `boost` alone. A space with `multi=True` takes a matrix.
            k: How many hits to return.
            after: The `cursor` of a page of hits, to get the next page.
            rerank: A function that takes the question and the best hits' texts, and gives each a new score.
                The hits then have no cursor.
            rerank_depth: How many hits `rerank` is given. The default is 50, and it is at least `k`.
            context: How many passages on each side of a hit to include in `Hit.context`.
            **options: Any of those below.

        Keyword Args:
            where: A filter that the rows must match.
            among: Only these ids. Unknown ones are skipped, and `[]` matches nothing.
            exclude: None of these ids.
            min_score: No hit scores less than this.
            max_distance: No hit is farther than this.
            text: Words to rank by. The collection needs a text index.
            text_weight: How much the words count beside the vector, from 0 to 1. The default is 0.55.
            prefix: Whether the text's last word also matches the words that it starts.
            typos: Whether a word also matches those one edit away from 4 letters, and two from 8.
            match: With "all", a row needs every word of the text but the stop words. The default is "any".
            weights: A weight for each space in the query. The default is 1.
            boost: Terms that add to the score from each row's fields, such as
                `[{"field": "sold", "log": True, "weight": 0.02}]`. One with `"times": True` multiplies it.
            fields: The metadata fields to return. By default, all of them.
            group_by: A field. Only the best `per_group` hits with each of its values are returned.
            per_group: How many hits a group may have. The default is 1.
            diversity: From 0, the default, to 1: how much to prefer hits that differ from each other.
            order_by: A field or several to sort the matches by, as in `scan`. The score breaks ties.
            offset: How many hits to skip. A cursor lies past them already.
            pinned: Ids, each with the position from 0 at which its row stands if it passes the filters.
            total: Whether to count all the matches, as `Hits.total`.
            facets: Fields to count the matches by, as `Hits.facets`. Each is a name, or a dict with `"field"`
                and the options of the call `facets`. Its `"where"` replaces the search's own.
            recall: The share of the true best rows to find on average. The default is the collection's.
            exact: Whether to measure every matching row, whatever `recall`, `nprobe` and `candidates` say.
            nprobe: How many of the index's cells to scan, in place of what `recall` would choose.
            candidates: How many rows to measure exactly, in place of what `recall` would choose.

        Returns:
            The hits, best first. There are `k` of them, unless fewer rows meet the options.

        Raises:
            InvalidInput: The query does not fit the collection, or an option is unknown or wrong.
            ModelError: The query is a question, and the model is missing or has changed.

        Example:
            >>> items.search([1, 0.1], k=2).ids
            ['boot', 'clog']
            >>> items.search(text="walking", where={"price": {"$lt": 50}}).ids
            ['sock']
            >>> items.search([1, 0.1], text="sock", group_by="brand").ids
            ['sock', 'clog']
            >>> page = items.search(text="walkng", typos=True, order_by="price", total=True, facets=["brand"])
            >>> page.ids, page.total, page.facets
            (['sock', 'boot'], 2, {'brand': {'Alta': 2}})
        """
        environment, recall = self._connection.environment, options.get("recall")
        is_plain = type(k) is int and (not options or (type(recall) is float and len(options) == 1))
        if is_plain and type(query) is ndarray:
            hits = environment.repeat(self.name, shortcut.take, query, (k, recall))
            if hits is not None:
                return hits
        if (options or type(query) is not ndarray) and is_for_texts(query, options):
            from pqdb.texts import asking

            return asking.search(self, query, k, options)
        return searching.search(environment, self.name, query, checked_request(k, options))

    @with_options_of(search)
    def search_many(
        self,
        queries: Vectors | Questions | None,
        k: int = 10,
        *,
        threads: int | None = None,
        where_each: Iterable[Filter | None] | None = None,
        exclude_each: Iterable[Ids] | SparseMatrix | None = None,
        text_each: Iterable[str] | None = None,
        parts: int = 1,
        **options: Unpack[QuestionOptions],
    ) -> BatchHits:
        """Search for many queries at once, which is much quicker than a loop.

        Args:
            queries: A vector or a question for each query, or a dict of those by space. None to search by
                `text_each`. A space with `multi=True` takes a matrix for each.
            k: How many hits to return for each.
            threads: How many threads to use. By default, one for each core.
            where_each: A filter or None for each query. `where` applies as well.
            exclude_each: A list of ids to leave out for each query, or a SciPy sparse matrix with a row for
                each query and a column for each int id. `exclude` applies as well.
            text_each: Words for each query, in place of `text`.
            parts: If you dealt your rows at random to several collections, how many. The recall target then
                holds for their hits after `BatchHits.merge`, which takes less work.
            rerank: As in `search`. It is called once for each query.
            rerank_depth: As in `search`.
            context: As in `search`.
            **options: Those of `search`, for all queries.

        Returns:
            The hits of each query, in the order of the queries.

        Raises:
            InvalidInput: A query or an option is wrong, or a list does not have one item for each query.

        Example:
            >>> items.search_many([[1, 0], [0, 1]], k=1, exclude_each=[["boot"], []]).ids
            [['clog'], ['sock']]
        """
        each = {"where_each": where_each, "exclude_each": exclude_each, "text_each": text_each}
        given = {**options, **each, "threads": threads, "parts": parts}
        if is_for_texts(queries, options):
            from pqdb.texts import asking

            return asking.search_many(self, queries, k, given)
        return self._read(searching.search_many, queries, k, given)

    @with_options_of(search)
    def recommend(
        self,
        like: Examples,
        unlike: Examples | None = (),
        k: int = 10,
        *,
        strategy: Strategy = "mean",
        skip_unknown: bool = False,
        space: str | None = None,
        **options: Unpack[PageOptions],
    ) -> Hits:
        """Find rows that are like some examples, and unlike others.

        Args:
            like: Ids, a dict of ids and their weights, or a list of vectors. The ids never come as hits.
            unlike: Examples to keep away from, in the same forms.
            k: How many hits to return.
            strategy: "mean" searches near the examples' mean, "best" scores each row by its closest example,
                and "spread" lets the examples take turns to add a hit.
            skip_unknown: Whether to pass over an id that has no row or no vector.
            space: The space to search in. To search in several, name them in `weights` instead.
            after: The `cursor` of a page of hits, to get the next page.
            **options: Those of `search`.

        Returns:
            The hits, best first, or in the order of the turns for "spread".

        Raises:
            NotFound: An id has no row or no vector. With `skip_unknown`, only if no liked example is left.
            InvalidInput: `like` is empty, or an option is wrong.

        Example:
            >>> items.recommend(["boot"], k=1).ids
            ['clog']
            >>> items.recommend({"boot": 2, "gone": 1}, skip_unknown=True, where={"brand": "Alta"}).ids
            ['sock']
        """
        given = {**options, "strategy": strategy, "skip_unknown": skip_unknown}
        return self._read(recommending.recommend, like, unlike, k, space, given)

    def within(
        self,
        query: Query,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Filter | None = None,
        space: str | None = None,
    ) -> Hits:
        """Find every row within a range of a vector, however many there are. None is missed.

        Args:
            query: A vector, or a question for the collection's model to embed.
            max_distance: The greatest distance, inclusive.
            min_score: The least score, inclusive, in place of `max_distance`.
            where: A filter that the rows must match.
            space: The space to search in, if there are several.

        Returns:
            The hits, nearest first.

        Raises:
            InvalidInput: Both bounds are given or neither, or the vectors were dropped.

        Example:
            >>> items.within([1, 0], min_score=0.7).ids
            ['boot', 'clog']
        """
        if is_for_texts(query, {}):
            from pqdb.texts import asking

            return asking.within(self, query, max_distance, min_score, where, space)
        return self._read(searching.within, query, max_distance, min_score, where, space)

    @with_options_of(search)
    def neighbors(
        self,
        k: int = 10,
        *,
        space: str | None = None,
        threads: int | None = None,
        **options: Unpack[SearchOptions],
    ) -> Iterator[tuple[Id, Hits]]:
        """Find the nearest other rows of every row. The loop may write, as in `scan`.

        Args:
            k: How many hits to find for each row.
            space: The space to search in. To search in several, name them in `weights` instead.
            threads: How many threads to use. By default, one for each core.
            **options: Those of `search`. They restrict the hits, and not which rows are searched for.

        Returns:
            An iterator of each row's id and its hits. Rows without a vector are left out.

        Example:
            >>> sorted((id, hits.ids) for id, hits in items.neighbors(k=1))
            [('boot', ['clog']), ('clog', ['boot']), ('sock', ['clog'])]
        """
        return reading.neighbors(self._read, k, space, threads, options)

    def duplicates(
        self,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Filter | None = None,
        recall: float | None = None,
        space: str | None = None,
    ) -> Iterator[tuple[Id, Id, float]]:
        """Find the pairs of rows that are close to each other. The loop may write, as in `scan`.

        Args:
            max_distance: The greatest distance, inclusive.
            min_score: The least score, inclusive, in place of `max_distance`.
            where: A filter that both rows must match.
            recall: The share of the pairs to find, through the index. By default all are found, in a time
                that grows with the square of the rows. No pair is ever out of range.
            space: The space to compare in, if there are several.

        Returns:
            An iterator of two ids and their distance, with each pair once.

        Raises:
            InvalidInput: Both bounds are given or neither, or the vectors were dropped.

        Example:
            >>> [sorted([first, second]) for first, second, _ in items.duplicates(min_score=0.7)]
            [['boot', 'clog']]
        """
        return duplicates.duplicates(self._read, max_distance, min_score, where, recall, space)

    @with_options_of(search)
    def evaluate(
        self,
        queries: Vectors | None = None,
        k: int = 10,
        *,
        space: str | None = None,
        **options: Unpack[SearchOptions],
    ) -> Evaluation:
        """Measure the recall and the latency of `search`, against exact search.

        Args:
            queries: A vector for each query, or a dict of those by space. By default up to 1,000 stored rows
                are the queries, and each is left out of its own hits.
            k: How many hits to compare for each.
            space: The space to search in, if there are several.
            **options: Those of `search`.

        Returns:
            An `Evaluation`.

        Raises:
            InvalidInput: There are neither queries nor rows, or the vectors were dropped.

        Example:
            >>> items.evaluate([[1, 1], [1, 2]], k=2).recall
            1.0
        """

        def evaluate(local: Local) -> Evaluation:
            request = searching.checked(local, k, options)
            again = evaluating.repeatable(options, request)
            sample = functools.partial(reading.sample, local, size=evaluating.QUERIES)
            return evaluating.evaluate(
                local, queries, request, space, sample, functools.partial(self.search, **again)
            )

        with self._connection.environment.snapshot():
            return self._read(evaluate)
