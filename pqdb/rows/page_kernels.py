"""The kernels of `record_pages.py`."""

from pqdb.kernels.abi import Int64s, UInt8s
from pqdb.kernels.compiler import int64
from pqdb.kernels.lanes import address_of, bytes_at, copy_bytes
from pqdb.rows.kernels import find_block, read_record
from pqdb.rows.structs import Records


def locate_records(
    records: Records,
    slots: Int64s,
    count: int,
    numbers: Int64s,
    id_addresses: Int64s,
    id_sizes: Int64s,
    metadata_sizes: Int64s,
) -> int:
    """For slots whose blocks are checked. A row's metadata follows the text of its id."""
    for i in range(count):
        numbers[i], record, size = read_record(*find_block(records, slots[i]))
        id_size = int64(bytes_at(record)[0]) + 256 * int64(bytes_at(record)[1]) if size else 0
        id_addresses[i], id_sizes[i] = record + 2, id_size
        metadata_sizes[i] = size - 2 - id_size if size else 0
    return 0


def copy_spans(addresses: Int64s, offsets: Int64s, count: int, out: UInt8s) -> int:
    """Fill `out`, from each of the offsets to the next, with the bytes at the address in that place."""
    for i in range(count):
        if offsets[i + 1] > offsets[i]:
            copy_bytes(address_of(out) + offsets[i], addresses[i], offsets[i + 1] - offsets[i])
    return 0
