"""The original's end of an update: find the keys that may differ, compare them, and send the changes."""

import heapq
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pqdb.maintenance import copying
from pqdb.maintenance.replication import differences, messages
from pqdb.maintenance.replication.differences import Change
from pqdb.maintenance.replication.receiving import Receiver
from pqdb.store import folder, history, keys, owners
from pqdb.store.environment import Environment
from pqdb.store.history import History
from pqdb.store.transaction import Transaction, pack, translating

_BYTES_A_MESSAGE = 8 << 20


class _Link:
    """Makes requests, and counts their bytes and those of the answers."""

    def __init__(self, exchange: messages.Exchange) -> None:
        self._exchange, self.bytes = exchange, 0

    def ask(self, *request: Any) -> list[Any]:
        answer = self._exchange(message := messages.encode(*request))
        self.bytes += len(message) + len(answer)
        return messages.decode(answer)


def back_up(environment: Environment, path: Path, update: bool) -> int:
    """To a folder on this machine. Returns the bytes sent."""
    with translating():
        if not (update and folder.holds_database(path)):
            return copying.backup(environment, path, update)
    receiver, outside = Receiver(Path), owners.context_outside_blocks()

    def exchange(request: bytes) -> bytes:
        """The caller may have a snapshot of the copy open, which the update is no part of."""
        return outside.run(receiver.answer, request)

    with closing(receiver):
        return send(environment, exchange, os.fspath(path), update)


def send(environment: Environment, exchange: messages.Exchange, place: str, update: bool) -> int:
    """Have a receiver make or update the backup at a path of its own. Returns the bytes sent."""
    link = _Link(exchange)
    with translating(), environment.reading(committed=True) as txn:
        own = history.read(txn)
        modes = (path.stat().st_mode for path in (environment.path, environment.path / folder.DATA))
        original = messages.Original(own, txn.page_size, *modes)
        found = link.ask("begin", messages.VERSIONS, place.encode(errors="surrogateescape"), update, original)
        copy = messages.decode_history(found) if found else None
        if copy is not None:
            _require_same_past(txn, place, copy, own)
            if copy.version == own.version:
                link.ask("end")
                return 0
        if (logged := _logged_keys(txn, copy, own)) is None:
            environment.check_pages()
        suspects = _keys_of_both(txn, link) if logged is None else logged
        values = ((key, txn.find(key)) for key in suspects if not history.is_own(key))
        for batch in copying.in_batches(values):
            _send_batch(link, batch)
    link.ask("commit", logged is None)
    return link.bytes


def _require_same_past(txn: Transaction, place: str, copy: History, own: History) -> None:
    """Branches do not show that a folder was copied by other means and then written to. Commit ids do."""
    messages.require_earlier_backup(place, copy, own)
    commit_id = own.commit_id if copy.version == own.version else history.commit_id_at(txn, copy.version)
    if commit_id not in (None, copy.commit_id):
        raise messages.diverged(place)


def _logged_keys(txn: Transaction, copy: History | None, own: History) -> list[bytes] | None:
    """The only keys at which the copy can differ, or None if the log cannot tell."""
    if copy is None or copy.layout_id != own.layout_id or history.commit_id_at(txn, copy.version) is None:
        return None
    return sorted(set(history.keys_changed_since(txn, copy.version)))


def _keys_of_both(txn: Transaction, link: _Link) -> Iterable[bytes]:
    merged = heapq.merge(txn.keys_between(keys.FIRST, keys.AFTER_LAST), _keys_of_copy(link))
    return (key for key, _ in itertools.groupby(merged))


def _keys_of_copy(link: _Link) -> Iterator[bytes]:
    last = b""
    while page := link.ask("keys", last):
        for key in page:
            if not (isinstance(key, bytes) and len(key) == keys.KEY_BYTES and key > last):
                raise messages.garbled()
            yield (last := key)


def _send_batch(link: _Link, batch: list[tuple[bytes, memoryview | None]]) -> None:
    present = [(key, value, differences.digest_of(value)) for key, value in batch if value is not None]
    answers = link.ask("compare", [(key, len(value), digest) for key, value, digest in present])
    if len(answers) != len(present) or not all(isinstance(each, bytes | None) for each in answers):
        raise messages.garbled()
    changes = [Change(key, None) for key, value in batch if value is None]
    changes += [
        differences.change_to(key, value, digest, old_digests)
        for (key, value, digest), old_digests in zip(present, answers, strict=True)
        if old_digests is not None
    ]
    stream = b"".join(map(pack, changes))  # cut anywhere, since one value may be larger than a message
    for start in range(0, len(stream), _BYTES_A_MESSAGE):
        link.ask("changes", stream[start : start + _BYTES_A_MESSAGE])
