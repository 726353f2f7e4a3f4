"""Choosing what an export holds. The formats write it."""

from collections.abc import Callable, Iterator
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.formats import Selection
from pqdb.formats.batches import Progress, Record
from pqdb.inputs.options import space_name
from pqdb.operations.loading import Rows, values_a_row
from pqdb.results.summaries import counted
from pqdb.rows.head import DEFAULT_SPACE


def selection(
    rows: Rows,
    where: Any,
    space: str | None,
    one_space: bool,
    progress: Progress,
    say: Callable[[str], None],
) -> Selection:
    """The matching rows, to be read inside one snapshot. `say` is given notes for the user.

    The vectors are plain if `one_space` asks for that, or if every row has just the default space.
    Otherwise every space goes by its name.
    """
    info, definition, matching = rows.info(), rows._definition(), rows.count(where)
    options: dict[str, Any] = {name: definition[name] for name in ("text", "language") if name in definition}
    if definition["metadata"]:
        options["metadata"] = definition["metadata"]
    counts = {name: own.count for name, own in info.spaces.items()}
    if not one_space and counts != {DEFAULT_SPACE: info.count}:
        return Selection(
            scan=lambda: ((each.id, each.vectors, each.metadata) for each in rows.scan(where=where)),
            count=matching,
            dim=sum(map(values_a_row, info.spaces.values())),
            metric=None,
            with_vectors=False,
            progress=progress,
            options={"spaces": definition["spaces"] or {}, **options},
        )
    if space is None and len(info.spaces) > 1:
        raise InvalidInput(f"that file holds one space; pass --space with one of {', '.join(info.spaces)}")
    own = info.spaces[space_name(info.spaces, space)]

    def with_a_vector() -> Iterator[Record]:
        for record in rows.scan(where=where):
            if own.name in record.vectors:
                yield record.id, record.vectors[own.name], record.metadata

    count = matching if own.count == info.count else sum(1 for _ in with_a_vector())
    if count < matching:
        say(f"left out {counted(matching - count, 'row')} without a vector in {own.name!r}")
    return Selection(with_a_vector, count, values_a_row(own), own.metric, True, progress, options)
