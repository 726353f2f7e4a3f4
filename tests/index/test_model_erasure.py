"""No deleted vector can be read back from the trained model of a compacted file or a backup."""

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import from_bfloat16


def centroids_of(rows):
    """In the rows' own units."""
    model = rows._read(lambda local: IndexView(local.space("default")).model(local.txn))
    points = model.centroids if model.rotation is None else model.centroids @ from_bfloat16(model.rotation).T
    return points / model.scale + model.centre


def nearest_centroid(rows, vectors):
    """For each vector, the distance over its own length."""
    gaps = np.linalg.norm(centroids_of(rows) - vectors[:, None], axis=2).min(axis=1)
    return gaps / np.linalg.norm(vectors, axis=1)


@pytest.mark.parametrize("secret", ["outliers", "a tight group"])
@pytest.mark.parametrize("how", ["in the tail", "merged", "overwritten", "codes only"])
def test_deleted_rows_leave_the_centroids(tmp_path, secret, how):
    rng = np.random.default_rng(0)
    usual, secrets = rng.normal(size=(6000, 32)), 6 * rng.normal(size=(30, 32))
    if secret == "a tight group":
        secrets = secrets[0] + 0.01 * rng.normal(size=(200, 32))
    gone = range(6000, 6000 + len(secrets))
    with pqdb.open(tmp_path / "db", sync=False) as db:
        rows = db.create_collection("rows", 32, metric="l2", auto_train=False, nlist=200)
        rows.insert(range(gone.stop), np.vstack([usual, secrets]))
        rows.train()
        assert nearest_centroid(rows, secrets).min() < 0.02
        if how == "codes only":
            rows.drop_vectors()
        if how == "overwritten":
            rows.update_vectors(gone, rng.normal(size=secrets.shape))
        else:
            rows.delete(gone)
        if how == "merged":
            rows.insert(range(10_000, 13_000), rng.normal(size=(3000, 32)))
            rows.wait()
        before = rows.search_many(usual[:300], nprobe=40).ids
        db.backup(tmp_path / "backup")
        db.compact()
    for path in tmp_path.iterdir():
        with pqdb.open(path, readonly=True) as db:
            rows = db["rows"]
            assert nearest_centroid(rows, secrets).min() > 0.5
            assert db.verify() == []
            after = rows.search_many(usual[:300], nprobe=40).ids
            assert np.mean([len({*old} & {*new}) for old, new in zip(before, after, strict=True)]) > 9.3


def test_a_copy_without_deletions_has_the_same_model(db, tmp_path):
    rows = db.create_collection("rows", 16, auto_train=False)
    rows.insert(range(3000), np.random.default_rng(0).normal(size=(3000, 16)))
    rows.train()
    db.backup(tmp_path / "backup")
    with pqdb.open(tmp_path / "backup", readonly=True) as copy:
        assert np.array_equal(centroids_of(copy["rows"]), centroids_of(rows))
