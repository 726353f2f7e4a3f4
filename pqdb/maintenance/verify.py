"""Checking a whole database: LMDB's pages, every checksum, and that the parts agree with each other."""

import struct
from collections.abc import Iterator

from pqdb.errors import Corrupt
from pqdb.rows import check
from pqdb.rows.access import fresh_view
from pqdb.rows.tail import Tail
from pqdb.rows.view import View
from pqdb.store import catalog, keys
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction

_MISFITS = ValueError, LookupError, TypeError, struct.error  # checksums hold, but the parts do not fit


def problems(environment: Environment) -> list[str]:
    try:
        environment.check_pages(thorough=True)
    except Corrupt as error:  # LMDB must not follow these pages
        return [str(error)]
    with environment.reading() as txn:
        return problems_in(txn)


def problems_in(txn: Transaction) -> list[str]:
    found = list(_checksums(txn))
    try:
        collections = catalog.names(txn)
    except Corrupt as error:
        return list(dict.fromkeys([*found, str(error)]))
    unclaimed = {keys.split(key)[0] for key in _keys(txn)} - {0}
    for name, number in collections.items():
        found += _collection(txn, name, number)
        for owner in (number, *catalog.parts(txn, number)):
            found = [problem.replace(f"part #{owner} ", f"collection {name!r} ") for problem in found]
            unclaimed.discard(owner)
    found += [
        f"there are values of part #{owner}, which is not in the catalog" for owner in sorted(unclaimed)
    ]
    return list(dict.fromkeys(found))


def _collection(txn: Transaction, name: str, number: int) -> Iterator[str]:
    prefix = f"collection {name!r}: "

    def parts() -> Iterator[str]:
        view = fresh_view(txn, number)
        head, stored = view.head, View(view.stored, Tail())
        if head.parts() != set(catalog.parts(txn, number)):
            yield f"{prefix}its spaces and indexes are not those that the catalog lists"
        for problems in (check.problems(txn, view), *(index.verify(txn, stored) for index in head.indexes)):
            yield from _until_unreadable(prefix, (prefix + problem for problem in problems))

    return _until_unreadable(prefix, parts())


def _until_unreadable(prefix: str, problems: Iterator[str]) -> Iterator[str]:
    """The problems that a check finds, and then the reason if it could not go on."""
    try:
        yield from problems
    except Corrupt as error:
        yield str(error)
    except _MISFITS as error:
        yield f"{prefix}its parts cannot be read together ({error!r})"


def _keys(txn: Transaction) -> Iterator[bytes]:
    return txn.keys_between(keys.FIRST, keys.AFTER_LAST)


def _checksums(txn: Transaction) -> Iterator[str]:
    for key in _keys(txn):
        try:
            txn.get(key)
        except Corrupt as error:
            yield str(error)
