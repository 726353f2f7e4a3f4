"""What Python and the filter kernels agree on."""

from pqdb.kernels.abi import Float64s, Int32s, Int64s, Struct, UInt8s, UInt16s

NO_RUN, NO_ROW = 0xFFFE, 0xFFFF  # in place of a slot's run: its row has no metadata, or it has no row
FAILS, HOLDS, IN_DOUBT = range(3)


class Inverted(Struct):
    """One column of one run, with the rows of each key together."""

    keys: UInt8s
    key_count: int
    key_bytes: int
    codes: UInt8s
    code_bytes: int
    is_dense: int
    firsts: Int32s  # unless dense: where each row's codes begin
    rows: Int32s  # in the order of their codes, once for each
    starts: Int32s  # where each code's rows begin among those
    coarse: UInt8s  # if dense: each row's code, shifted down to a byte
    shift: int


class Extent(Struct):
    """The slots of a run."""

    rows: int
    first: int  # -1 if they are not consecutive
    slots: Int32s  # in that case; sorted


class FieldTable(Struct):
    """One field in all the runs of a view."""

    runs: int
    extents: Int64s  # addresses, oldest first
    columns: Int64s  # [runs][2]: the addresses of the values and the elements, or 0
    by_slot: Int64s  # [runs + 1][2]: where slot 0's code would be, and its bytes; 0 if that is not so simple
    run_of: UInt16s  # for each slot, the run that is current there
    has_stale: int  # whether some run has a row that is not current
    bare: Int32s  # slots of NO_RUN
    bare_count: int
    empty: Int32s  # slots of NO_ROW, up to the end of a mask
    empty_count: int


class Ranges(Struct):
    """A test of one field, and where it leads."""

    table: FieldTable
    edges: int  # twice the ranges
    bounds: Int32s  # for each run, for its values and then its elements, the low and high code of each range
    if_true: int  # the address of the next test for a row that meets it, or else FAILS or HOLDS
    if_false: int


# What is reported of a field's bins, as int64 words:
EVERY_COUNT = 0  # the count of each bin
FULLEST = 1  # a number n; `limit` words for the n fullest bins, in order; and as many for their counts
IN_USE = 2  # a number n; and bin << 32 | count for each of the n bins that have a row, in no order
STATISTICS = 3  # how many numbers there are; and as float64 the least, the greatest and their sum


class Counting(Struct):
    """One facet: how to sort rows into bins by a field, and what to report of them."""

    table: FieldTable
    maps: Int64s  # for each of the table's columns, the address of an int32 bin for each code
    bins: int  # which is also the number of a spare bin, for the codes that do not count
    report: int
    limit: int
    numbers: Float64s  # for STATISTICS: the value of each bin
    report_words: int


class Counters(Struct):
    """Working memory of `count_facets`, which one thread keeps. Each array has an entry for each bin."""

    counts: Int32s  # all 0 between calls
    visits: Int32s  # likewise; the latest row that was counted in the bin
    in_use: Int64s  # the bins whose count is not 0
    in_use_count: int
    out: Int64s  # the reports, one after another
