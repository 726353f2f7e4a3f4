"""Where things are in an LMDB 0.9 file, read without pqdb's own page checker."""

import struct
from pathlib import Path
from typing import NamedTuple

from pqdb.store import folder

_HEADER_BYTES, _PAGE_HEADER, _NO_PAGE = 152, 16, 2**64 - 1


class Layout(NamedTuple):
    """Ranges of file offsets."""

    page_size: int
    parts: dict[str, list[range]]  # of LMDB's own bytes, those in use
    values: dict[bytes, range]

    @property
    def end(self) -> int:
        """After the last byte in use."""
        return max(part.stop for parts in (*self.parts.values(), self.values.values()) for part in parts)


def read(data: bytes) -> Layout:
    (size,) = struct.unpack_from("<I", data, 40)
    header = max((0, size), key=lambda start: struct.unpack_from("<Q", data, start + 144))
    headers = [range(start, start + _HEADER_BYTES) for start in (0, size)]
    layout = Layout(size, {"headers": headers, "tree": [], "free list": [], "value headers": []}, {})

    def visit(page: int, part: str) -> None:
        start = page * size
        flags, lower = struct.unpack_from("<HH", data, start + 10)
        layout.parts[part].append(range(start, start + lower))
        for offset in struct.unpack_from(f"<{(lower - _PAGE_HEADER) // 2}H", data, start + _PAGE_HEADER):
            number, node_flags, key_bytes = struct.unpack_from("<IHH", data, start + offset)
            value = start + offset + 8 + key_bytes
            key, is_large = data[value - key_bytes : value], flags & 2 and node_flags & 1
            layout.parts[part].append(range(start + offset, value + 8 * is_large))
            if flags & 1:
                visit(number | node_flags << 32, part)
                continue
            if is_large:
                value = struct.unpack_from("<Q", data, value)[0] * size + _PAGE_HEADER
                layout.parts["value headers" if part == "tree" else part].append(range(value - 16, value))
            if part == "tree":
                layout.values[key] = range(value, value + number)
            else:
                layout.parts[part].append(range(value, value + number))

    for part, offset in (("free list", 80), ("tree", 128)):
        if (root := struct.unpack_from("<Q", data, header + offset)[0]) != _NO_PAGE:
            visit(root, part)
    return layout


def file_size(path: Path) -> int:
    with open(path / folder.DATA, "rb") as file:
        return folder.data_bytes(file.fileno())
