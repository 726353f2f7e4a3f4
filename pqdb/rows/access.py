"""Getting a collection's view under a transaction, and making a write to the database."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from pqdb.errors import Corrupt, Error, NotFound
from pqdb.rows import expiry, format1, upgrading
from pqdb.rows.head import TIP, Head, Kind, tip_key
from pqdb.rows.keeping import Drift
from pqdb.rows.stored import Stored
from pqdb.rows.tail import Tail
from pqdb.rows.view import View
from pqdb.store import catalog, keys
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction

Result = TypeVar("Result")
_MOST_DROPPED = 1 / 16  # the share of collections whose views may outlive them


def read_head(txn: Transaction, number: int) -> Head:
    stored = txn.load(number, Kind.HEAD)
    return format1.head_of(stored) if "settings" in stored else Head.from_stored(stored)


def _read_tip(txn: Transaction, number: int) -> tuple[int, int]:
    if (tip := txn.find(tip_key(number))) is None:
        if not txn.has(keys.key(number, Kind.HEAD)):
            raise NotFound("the collection was dropped")
        is_format_1 = catalog.read_root(txn)["format"] == 1
        tip = txn.get(format1.tip_key(number) if is_format_1 else tip_key(number))
    return TIP.unpack(tip)


def fresh_view(txn: Transaction, number: int) -> View:
    """A view that trusts nothing that this process has read before."""
    head, (version, tail_records) = read_head(txn, number), _read_tip(txn, number)
    if version != head.version:
        raise Corrupt(f"the head and the tip of part #{number} disagree")
    return View(Stored(head, None, bool(txn.written)), Tail().extended(txn, head, tail_records))


def view_by_number(environment: Environment, txn: Transaction, number: int) -> View:
    """A view is shared with later transactions through the environment, unless it saw uncommitted writes."""
    shared_views = environment.views_for(txn)
    shared = shared_views.get(number)
    older = txn.views.get(number) or shared
    version, tail_records = _read_tip(txn, number)
    if older is not None and older.head.version == version:
        stored = older.stored
    else:
        stored = Stored(read_head(txn, number), older and older.stored, bool(txn.written), environment.demand)
        stored.paging = environment.prefetch.for_kernels
    if older is not None and older.head.flushes == stored.head.flushes and older.tail.records <= tail_records:
        tail = older.tail
    else:
        tail = Tail()
    tail = tail.extended(txn, stored.head, tail_records)
    if older is not None and stored is older.stored and tail is older.tail:
        view = older
    else:
        view = View(stored, tail)
        if older is not None and stored is older.stored and view.plans and not txn.written:
            view.drift = older.drift or Drift(older, older.tail)
    txn.views[number] = view
    if not txn.written and (shared is None or view.order > shared.order):
        shared_views[number] = view
    return view


def view_of(environment: Environment, txn: Transaction, name: str) -> View:
    """For a call that reads. Every other function here gives logged views, which have the expired rows."""
    return expiry.unexpired(txn, logged_view_of(environment, txn, name))


def logged_view_of(environment: Environment, txn: Transaction, name: str) -> View:
    commit, view = environment.names.get(name, (-1, None))
    if commit == txn.commit and not txn.written:
        return view
    root = catalog.read_root(txn)
    view = view_by_number(environment, txn, catalog.number_of(txn, name, root))
    if not txn.written and txn.commit > commit:
        environment.names[name] = txn.commit, view
        count = catalog.count(txn, root)
        if len(environment.views) > count or len(environment.names) > count:
            _forget_dropped(environment, txn, count)
    return view


def catch_up(environment: Environment, name: str) -> None:
    """After a write to a collection that this process searches, make the view that the next search needs.

    That adds a few percent to the time of a write, and would double that of a search.
    """
    _, older = environment.names.get(name, (-1, None))
    if older is not None and older.plans:
        with contextlib.suppress(Error):  # the write is stored, even if the database has been closed since
            environment.read(lambda txn: logged_view_of(environment, txn, name))


def _forget_dropped(environment: Environment, txn: Transaction, count: int) -> None:
    """Listing the catalog takes long, so among many collections it waits until many have gone."""
    if max(len(environment.views), len(environment.names)) > count * (1 + _MOST_DROPPED):
        collections = catalog.names(txn)
        for number in environment.views.copy().keys() - collections.values():
            environment.views.pop(number, None)
        for name in environment.names.copy().keys() - collections.keys():
            environment.names.pop(name, None)


def write(
    environment: Environment, work: Callable[[Transaction], Result], durable: bool, *, shared: bool = False
) -> Result:
    """Every write goes through here, so the first one upgrades an older format in the same commit."""

    def upgraded(txn: Transaction) -> Result:
        upgrading.upgrade(txn)
        return work(txn)

    return environment.write(upgraded, durable, shared=shared)


class Place(NamedTuple):
    """One collection, for work that spans several transactions and must follow it through a renaming."""

    environment: Environment
    number: int
    durable: bool
    name: str = ""  # when the work began, for messages

    @contextmanager
    def reading(self) -> Iterator[tuple[Transaction, View]]:
        with self.environment.reading() as txn:
            yield txn, view_by_number(self.environment, txn, self.number)

    def write(self, work: Callable[[Transaction, View], Result]) -> Result:
        environment = self.environment
        return write(
            environment, lambda txn: work(txn, view_by_number(environment, txn, self.number)), self.durable
        )
