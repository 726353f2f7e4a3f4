"""The steps of a keyword search's page, one after another in one call."""

from pqdb.indexes.columns.count_kernels import count_facets
from pqdb.indexes.columns.structs import Counters
from pqdb.indexes.text.kernels.matches import list_matches
from pqdb.indexes.text.kernels.ranking import rank
from pqdb.indexes.text.structs import Terms
from pqdb.kernels.abi import Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of
from pqdb.query.page.structs import Page
from pqdb.query.retrievers.kernels import write_best
from pqdb.rows.structs import Records

rank_here, list_matches_here, count_facets_here = helper(rank), helper(list_matches), helper(count_facets)


def search_page(
    page: Page,
    query: Terms,
    places: Int64s,
    allowed: UInt8s,
    records: Records,
    k: int,
    facets: Int64s,
    facet_count: int,
    counters: Counters,
) -> int:
    """Write the hits, the total and the facets' reports. Returns the hits' size, or a negative number.

    `places` has one clause of all the query's terms. The query has at most `page.room` entries.
    """
    job = page.job
    count = rank_here(query, job, k, allowed)
    if count < 0:
        return count
    hits = address_of(page.hits)
    size = write_best(records, job.found, job.scores, count, k, int64(0), page.order, hits, page.hits_room)
    if size < 0:
        return size
    page.total = list_matches_here(query, places, query.size + 1, allowed, page.marks, page.slots, page.room)
    count_facets_here(facets, facet_count, page.slots, page.total, counters)
    return size
