"""Write the small databases that the tests open, with the released code: `python -m tools.make_fixture`.

Their files stand for what users have on disk, so they are made once and then stay as they are.
"""

import datetime
import shutil
import tempfile
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

import pqdb
from tools.released import BY_FORMAT, ROOT, Interpreter, unpack

FIXTURES = ROOT / "tests" / "faults" / "fixtures"
DIM = 12
COLLECTIONS: dict[str, dict[str, Any]] = {
    "films": {"metric": "cosine", "bits": 4},
    "halves": {"metric": "dot", "keep": "float16", "bits": 8},
    "codes": {"metric": "l2", "bits": 4},
}
UNTRAINED: dict[str, Any] = {"metric": "l2", "recall": 0.9, "subspaces": 3, "bits": 8, "nlist": 2}
DELETED = frozenset([*range(20, 300, 5), 1])
ROWS = [row for row in range(603) if row not in DELETED]


def id_of(row: int) -> int | str:
    unusual: dict[int, int | str] = {1: -(2**62) - row, 2: f"é{row}", 3: f"long enough for a digest: {row}"}
    return unusual.get(row % 12, row)


def vectors_of(rows: Any) -> np.ndarray:
    """Plain integer arithmetic, so that no library's version matters. float16 holds the values exactly."""
    seeds = (np.array(rows, np.int64)[:, None] + 3) * (np.arange(DIM) + 5) * 7919
    return ((seeds * seeds // 97 % 251 - 125) / 16).astype(np.float32)


def metadata_of(row: int) -> dict[str, Any]:
    rare = {"seen": datetime.datetime(2020, 1, 2, 3, 4), "raw": b"\0\xff", "by": {"name": "Å", "score": 0.5}}
    return (
        {}
        if row % 7 == 0
        else {"year": 1990 + row % 30, "tags": ["ab"[row % 2]], **(rare if row % 50 == 2 else {})}
    )


def _put(collection: pqdb.Collection, rows: range) -> None:
    metadata = list(map(metadata_of, rows)) if collection.name == "films" else None
    collection.upsert(list(map(id_of, rows)), vectors_of(rows), metadata)


def _trained(db: pqdb.Database) -> None:
    for name, options in COLLECTIONS.items():
        collection = db.create_collection(name, DIM, auto_train=False, **options)
        _put(collection, range(400))
        collection.train()
        if name == "films":
            collection.tune(vectors_of(range(1000, 1020)))
        if name == "codes":
            collection.drop_vectors()
        _put(collection, range(300, 600))  # too many for the tail, so they make a delta
        collection.delete(list(map(id_of, sorted(DELETED - {1}))))
        _put(collection, range(300, 600))  # this flushes the deletions, which leave holes
        collection.delete(id_of(1))
        _put(collection, range(600, 603))
    db.create_collection("empty", 3)


def _untrained(db: pqdb.Database) -> None:
    """Options that no training has used yet, and a tail with every kind of step."""
    films = db.create_collection("films", DIM, **UNTRAINED)
    _put(films, range(600))
    films.delete(list(map(id_of, sorted(DELETED - {1}))))
    films.upsert(list(map(id_of, range(300, 600))), vectors_of(range(300)), [{"flushed": True}] * 300)
    _put(films, range(300, 600))
    films.delete(id_of(1))
    films.upsert(id_of(600), vectors_of([0]), {"logged": True})
    _put(films, range(600, 603))
    films.update_metadata(id_of(4), {"note": "only the metadata changed"})
    films.upsert(id_of(5), vectors_of([-5]))


SHOP_ROWS, COLOURS = 2000, ("teal", "dark red", "blue")


def product_of(row: int) -> dict[str, Any]:
    """Its variants are a list of dicts, a lone dict, or absent."""
    variants = [{"colour": COLOURS[(row + n) % 3], "size": 36 + (row + n) % 9} for n in range(row % 3)]
    title = f"{('boot', 'sandal', 'clog', 'mulé')[row % 4]} number{row}"
    product: dict[str, Any] = {"title": title, "note": "padding " * 12}
    if variants:
        product["variants"] = variants[0] if row % 10 == 1 else variants
    return product


def shop_rows() -> dict[int, dict[str, Any]]:
    """The metadata with which `_shop` ends."""
    rows = {row: product_of(row) for row in range(SHOP_ROWS + 3) if row not in (5, 8, 11)}
    return rows | {row: product_of(row + 1) for row in (*range(2, 1700, 50), 14)}


def _shop(db: pqdb.Database, **options: Any) -> pqdb.Collection:
    """Lists of dicts in two runs of columns, in rows that were replaced or deleted, and in the tail."""
    films = db.create_collection("films", auto_train=False, **options)

    def put(rows: range) -> None:
        films.upsert(list(rows), vectors_of(rows), list(map(product_of, rows)))

    put(range(1700))
    films.train()
    films.delete([5, 8])
    scattered = range(2, 1700, 50)
    films.upsert(list(scattered), vectors_of(scattered), [product_of(row + 1) for row in scattered])
    put(range(1700, SHOP_ROWS))
    put(range(SHOP_ROWS, SHOP_ROWS + 3))
    films.delete(11)
    films.upsert(14, vectors_of([14]), product_of(15))
    return films


def _shop_in_format_1(db: pqdb.Database) -> None:
    _shop(db, dim=DIM, keep="float16")


def _shop_in_format_2(db: pqdb.Database) -> None:
    """Also text, patches, the digest of a past field, and a second space that some rows lack."""
    spaces = {"default": pqdb.Space(DIM, keep="float16"), "picture": pqdb.Space(2, metric="l2")}
    films = _shop(db, spaces=spaces, text={"title": 2, "variants.colour": 1})
    films.update_vectors(range(100, 200), {"picture": vectors_of(range(100, 200))[:, :2]})
    notes = db.create_collection("notes", text="body", language=None, metadata={"owner": "Å"})
    notes.upsert("a", None, {"past": True})
    notes.upsert("a", None, {"body": "kept"})
    notes.upsert(range(300), None, [{"body": f"word{row}"} for row in range(300)])


def write(name: str) -> None:
    """The copy leaves out free pages, and keeps everything else as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        with pqdb.open(Path(scratch, "db")) as db:
            BUILDERS[name](db)
        (FIXTURES / name).mkdir(parents=True)
        with lmdb.open(str(Path(scratch, "db")), readonly=True) as store:
            store.copy(str(FIXTURES / name), compact=True)


BUILDERS = {
    "format-1": _trained,
    "format-1-untrained": _untrained,
    "format-1-shop": _shop_in_format_1,
    "format-2-shop": _shop_in_format_2,
}

if __name__ == "__main__":
    for missing in (name for name in BUILDERS if not (FIXTURES / name).exists()):
        commit = BY_FORMAT[int(missing.split("-")[1])]
        with tempfile.TemporaryDirectory() as tree, Interpreter(unpack(commit, Path(tree))) as released:
            for folder in ("tools", "tests"):
                shutil.rmtree(Path(tree, folder))
                Path(tree, folder).symlink_to(ROOT / folder)
            released.run("from tools.make_fixture import write; write(name)", name=missing)
