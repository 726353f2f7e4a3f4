import copy
import pickle

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from pqdb.integrations.sklearn import PqdbTransformer

RANDOM = np.random.default_rng(0)
ROWS, QUERIES = RANDOM.normal(size=(200, 8)), RANDOM.normal(size=(20, 8))


def test_scikit_learns_own_checks():
    check_estimator(PqdbTransformer())


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_graph_is_that_of_scikit_learn(mode, metric):
    ours, theirs = (
        kind(mode=mode, metric=metric, n_jobs=-1) for kind in (PqdbTransformer, KNeighborsTransformer)
    )
    for call, rows in [("fit_transform", ROWS), ("transform", QUERIES)]:
        found, expected = (getattr(each, call)(rows) for each in (ours, theirs))
        assert type(found) is type(expected) and found.shape == expected.shape
        assert found.indices.tolist() == expected.indices.tolist()
        np.testing.assert_allclose(found.data, expected.data, atol=1e-5)


def test_rows_far_from_the_origin():
    near, far = (PqdbTransformer().fit_transform(ROWS + offset) for offset in (0, 1e9))
    assert far.indices.tolist() == near.indices.tolist()


def test_copies_and_zeros_are_their_own_first_neighbours():
    graph = PqdbTransformer(2, metric="cosine").fit_transform([[1, 0]] * 5 + [[0, 0]] * 2)
    assert graph.indices[::3].tolist() == list(range(7))
    assert graph.data.reshape(7, 3).tolist() == [[0, 0, 0]] * 5 + [[0, 1, 1]] * 2


def test_dbscan_runs_on_it():
    rows = np.concatenate([ROWS, ROWS + 100])
    ours, theirs = (
        make_pipeline(kind(n_neighbors=10), DBSCAN(2.5, metric="precomputed")).fit_predict(rows).tolist()
        for kind in (PqdbTransformer, KNeighborsTransformer)
    )
    assert ours == theirs and len(set(ours)) > 2


def test_its_folder_goes_with_it_and_copies_have_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    fitted = PqdbTransformer().fit(QUERIES).fit(ROWS)
    assert len(list(tmp_path.iterdir())) == 1
    expected, saved, twin = fitted.transform(QUERIES), pickle.dumps(fitted), copy.deepcopy(fitted)
    del fitted
    assert (twin.transform(QUERIES) != expected).nnz == 0
    del twin
    assert not list(tmp_path.iterdir())
    assert (pickle.loads(saved).transform(QUERIES) != expected).nnz == 0


@pytest.mark.parametrize(
    "wrong",
    [{"n_neighbors": 0}, {"n_neighbors": 200}, {"mode": "x"}, {"metric": "l1"}, {"recall": 2}, {"n_jobs": 0}],
)
def test_bad_parameters(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}|n_samples_fit = 200"):
        PqdbTransformer(**wrong).fit_transform(ROWS)
