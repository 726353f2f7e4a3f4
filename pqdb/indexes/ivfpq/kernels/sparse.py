"""Estimating rows that are named by slot. Their nodes are gathered into blocks for the tables."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.scan import table_sums
from pqdb.indexes.ivfpq.kernels.structs import (
    ABSENT,
    CODE_STEP,
    FRESH,
    MERGED,
    NODE_CELL,
    NODE_GAIN,
    NODE_OFFSET,
    Index,
    Job,
    Rows,
)
from pqdb.kernels.abi import FAR, Float32s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.isa import gather_bytes
from pqdb.kernels.lanes import (
    address_of,
    advance,
    floats_at,
    int32s_at,
    load_bfloats64,
    load_floats64,
    prefetch,
    store,
    uint16s_at,
)


@helper
def fetch_node(node: int, size: int) -> int:
    """Returns the address that it is given."""
    prefetch(node)
    if size > 64:
        for offset in range(size - 1, 0, -64):
            prefetch(node + offset)
    return node


@helper
def send_for_current_node(job: Job, rows: Rows, index: Index, slot: int) -> int:
    """Returns its address. For a row that is not coded, the node's cell is -1."""
    state = MERGED
    if index.last_state == FRESH or not rows.all_merged_current:
        state = rows.states[slot] if slot < rows.slots else ABSENT
    if state == MERGED and slot < index.entry_count:
        return fetch_node(address_of(index.nodes) + slot * index.node_bytes, index.node_bytes)
    if state == FRESH:
        return fetch_node(
            address_of(index.fresh_nodes) + index.fresh_places[slot] * index.node_bytes, index.node_bytes
        )
    return address_of(job.gathered.no_node)


@helper
def estimate_nodes(job: Job, index: Index, addresses: Int64s, count: int, out: Float32s) -> None:
    """64 estimates from the addresses of up to 64 nodes, with FAR where there is none."""
    codes, offsets, gains = job.gathered.codes, job.gathered.offsets, job.gathered.gains
    scores, biases, code_bytes, node_bytes = (
        job.cells.scores,
        job.cells.biases,
        index.code_bytes,
        index.node_bytes,
    )
    for row in range(count, 64):
        addresses[row] = address_of(job.gathered.no_node)
    for row in range(64):
        end = addresses[row] + node_bytes
        cell = int32s_at(end + NODE_CELL)[0]
        if cell < 0:
            offsets[row], gains[row] = FAR, 0
        else:
            offsets[row] = floats_at(end + NODE_OFFSET)[0] + (scores[cell] - biases[cell])
            gains[row] = uint16s_at(end + NODE_GAIN)[0]
    for start in range(0, code_bytes, CODE_STEP):
        gather_bytes(addresses, start, advance(codes, 64 * start))
    sums = table_sums(job.query, index, address_of(codes), address_of(codes))
    store(out, 0, sums * load_bfloats64(gains, 0) + load_floats64(offsets, 0))


@helper
def estimate_slots(job: Job, rows: Rows, index: Index, slots: Any, count: int, out: Any) -> None:
    """`out` is filled to a multiple of 64, with FAR for the rows that are not coded."""
    addresses = job.gathered.addresses
    for first in range(-64, count, 64):
        for i in range(first + 64, min(first + 128, count)):
            addresses[i & 127] = send_for_current_node(job, rows, index, int64(slots[i]))
        if first >= 0:
            estimate_nodes(
                job, index, advance(addresses, first & 127), min(64, count - first), advance(out, first)
            )


@helper
def scan_listed(job: Job, rows: Rows, index: Index) -> None:
    """Make a route of the listed rows, 64 a block."""
    route, slots, count = job.route, job.allowed.listed, job.allowed.listed_count
    route.rows, route.length = count, (count + 63) >> 6
    for block in range(route.length):
        route.stops[2 * block], route.stops[2 * block + 1] = address_of(slots) + 256 * block, MERGED
    estimate_slots(job, rows, index, slots, count, route.estimates)
