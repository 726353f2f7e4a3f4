"""`observed()`, and what a shortfall does."""

import itertools

import numpy as np
import pytest

import pqdb
from bench.workloads import Workload, recalls
from pqdb.indexes.ivfpq.search import audit, nearest, plan
from tests.index.support import on_index
from tests.index.test_recall import embeddings


@pytest.fixture(scope="module")
def work():
    points = embeddings(20_400)
    work = Workload(points[400:], points[:400], "l2")
    return work, work.truth()


@pytest.fixture
def clock(monkeypatch):
    """Each search seems to take 20 ms and each check no time, so that many are checked on any machine."""
    monkeypatch.setattr(nearest, "perf_counter", itertools.count(0, 0.02).__next__)
    monkeypatch.setattr(audit, "perf_counter", lambda: 0.0)


@pytest.mark.parametrize("options", [{}, {"nprobe": 2}, {"recall": 0.8, "where": {}}])
def test_the_interval_holds_the_true_recall(work, clock, options):
    work, truth = work
    with work.loaded() as collection:
        assert collection.observed() == pqdb.Observation(None, 0.0, 1.0, 0)
        for _ in range(5):
            found = [collection.search(query, **options).ids for query in work.queries]
        seen = collection.observed()
        assert seen.audited > 100 and seen.high - seen.low < 0.15
        assert seen.low <= recalls(found, truth).mean() <= seen.high
        assert [collection.search(query, **options).ids for query in work.queries] == found  # no false alarm


def test_batches_are_audited_and_exact_searches_are_not(work, clock):
    work, truth = work
    with work.loaded() as collection:
        collection.search_many(work.queries, exact=True)
        collection.evaluate(work.queries[:50])
        assert collection.observed().audited == 0
        for _ in range(10):
            found = collection.search_many(work.queries, nprobe=1).ids
        seen = collection.observed()
        assert seen.low <= recalls(found, truth).mean() <= seen.high < 0.9
        assert collection.info().recall > 0.94  # which is about default searches


def test_a_shortfall_raises_the_effort_and_shows_in_info(work, clock, monkeypatch):
    work, truth = work
    with work.loaded() as collection:
        careless = on_index(collection, plan.calibration_for)
        careless = careless._replace(
            cell_bias=-2.0, candidate_bias=-2.0, rows=careless.rows / 2, candidates=18
        )
        monkeypatch.setattr(plan, "calibration_for", lambda *_: careless)
        with audit.paused():
            assert recalls(work.search(collection), truth).mean() < 0.92
        for _ in range(3):
            work.search(collection)
        assert collection.info().recall == pytest.approx(collection.observed().recall, abs=1e-9)
        collection.insert(range(30_000, 30_300), work.rows[:300] + 100)  # the caution outlives a write
        for _ in range(15):
            found = work.search(collection)
        assert recalls(found, truth).mean() > 0.93


@pytest.mark.parametrize("batch", [1, 1000])
def test_audits_keep_to_their_share_of_the_time(monkeypatch, batch):
    now, pauses = [0.0], []
    monkeypatch.setattr(audit, "perf_counter", lambda: now[0])
    own, nothing = audit.Audit(), bytes(8)

    def deeper(_):
        now[0] += 3e-4
        return nothing

    for _ in range(100_000 // batch):
        own.seconds, own.searches, before = own.seconds + 2e-5 * batch, own.searches + batch, now[0]
        if own.searches >= own.next_at:
            own.settle([nothing] * batch, deeper, 0.05)
        pauses.append(now[0] - before)
    assert 0.01 < sum(pauses) / 2.0 < 0.02 and max(pauses) < 7e-4


@pytest.mark.parametrize("checks", [3, 30, 300])
@pytest.mark.parametrize("failures", [0.0, 0.03, 0.3])
def test_intervals_cover_also_where_a_few_queries_fail_outright(checks, failures):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        seen = rng.binomial(10, 0.97, checks) / 10 * (rng.random(checks) >= failures)
        _, low, high = audit.interval(list(map(audit.Check, seen, rng.integers(200, 600, checks).tolist())))
        covered += low <= 0.97 * (1 - failures) <= high
    assert covered >= 184


def test_a_few_audits_never_make_a_claim(work):
    work, _ = work
    with work.loaded() as collection:
        calibrated = collection.info().recall
        checks = on_index(collection, lambda _, index: audit.audit_of(index)).checks
        allowed = 1 - 0.95
        checks.extend([audit.Check(0.3, 5000, allowed), *[audit.Check(1.0, 10, allowed)] * 40])
        assert collection.info().recall == calibrated > 0.94
        checks.extend([audit.Check(0.3, 5000, allowed)] * 40)
        assert collection.info().recall < 0.4


@pytest.mark.parametrize("is_batch", [False, True])
def test_the_interval_is_narrow_after_ten_thousand_searches(work, monkeypatch, is_batch):
    work, truth = work
    monkeypatch.setattr(nearest, "perf_counter", lambda: 0.0)  # so that no check is ever paid for
    with work.loaded() as collection:
        for _ in range(25):
            found = collection.search_many(work.queries).ids if is_batch else work.search(collection)
        seen = collection.observed()
        assert seen.low <= recalls(found, truth).mean() <= seen.high < seen.low + 0.1
        assert collection.observed() == seen
