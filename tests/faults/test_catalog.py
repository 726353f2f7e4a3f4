import pytest

import pqdb
from pqdb.store import catalog, keys
from tests.faults.support import flip, layout_of


def test_names_with_one_digest_stay_apart(db, monkeypatch):
    monkeypatch.setattr(catalog, "_entry_key", lambda name: keys.key(0, catalog._NAMES, 1))
    for dim, name in enumerate("abc", 1):
        db.create_collection(name, dim)
    db.drop_collection("a")
    db.rename_collection("b", "d")
    assert {name: db[name].info().dim for name in db} == {"c": 3, "d": 2} and "b" not in db


@pytest.mark.parametrize("bit", [0, 7])
def test_a_damaged_key_does_not_hide_a_collection(path, bit):
    key, data = catalog._entry_key("rows"), (path / "data.mdb").read_bytes()
    (node,) = [node for node in layout_of(path).parts["tree"] if data[node.start + 8 :].startswith(key)]
    flip(path, node.start + 8 + keys.KEY_BYTES - 1, bit)
    with pqdb.open(path) as db:
        for call in (
            lambda: "rows" in db,
            lambda: db.create_collection("rows", 2, exist_ok=True),
            db.collections,
        ):
            with pytest.raises(pqdb.Corrupt):
                call()
