"""Expiry from the command line."""

import time

import pqdb


def test_expiry_is_set_shown_exported_and_ended(sh):
    assert sh.json("create db c --dim 2 --expires until")["expires"] == "until"
    assert "at the time in until" in sh("info db c").stdout
    with pqdb.open("db") as db:
        db["c"].insert([1, 2], [[1, 0], [0, 1]], [{"until": time.time() + 3600}, {"until": time.time() - 1}])
    sh("export db c rows.parquet")
    sh("import db again rows.parquet")
    assert list(sh.rows("again")) == [1] and sh.json("info db again")["expires"] == "until"

    sh("configure db c --expires until --no-expiry", status=2)
    assert sh.json("configure db c --no-expiry")["expires"] is None
    assert list(sh.rows()) == [1]
    assert "rows expire at the time in other" in sh("configure db c --expires other").stdout
