"""The long fault runs, small. Each raises on any fault; the checks here are that it did its work."""

import numpy as np
import pytest

import pqdb
from tools.faults import churn, compression, copies, crowd, damage, kills, power, upkeep
from tools.faults.script import Disagreement, Script, check_searches, set_up, vectors_of

pytestmark = pytest.mark.usefixtures("original")


def test_kills_lose_no_acknowledged_write(tmp_path):
    figures = kills.run(tmp_path, kills=15, rows=1500)
    assert all(figures["during"][target] >= 3 for target in kills.TARGETS)


def test_kills_during_upkeep_lose_nothing(tmp_path):
    figures = upkeep.run(tmp_path, kills=8, rows=1200)
    assert figures["during upkeep"] == 8 and figures["taken up"]


def test_kills_during_compress_leave_one_form_or_the_other(tmp_path):
    assert sum(compression.run(tmp_path, kills=6, rows=1500)["left as"].values()) == 6


@pytest.mark.needs("fork")
def test_faults_during_updates_leave_the_copy_at_a_whole_commit(tmp_path):
    figures = copies.run(tmp_path, kills=8, pipe_faults=8, rows=1200)
    assert all(sum(figures[fault].values()) >= 4 for fault in copies.FAULTS)
    assert figures["reader's rounds"] >= 8 and figures["garbled bit"]["old commit"]


@pytest.mark.needs("a C compiler and LD_PRELOAD")
class TestPowerCuts:
    def test_they_keep_the_promises(self, tmp_path):
        figures = power.run(tmp_path, steps=30, cuts=10, rows=800)
        assert all(each["cuts"] >= 4 for each in figures.values())
        assert not figures["sync=True"]["lost the last step"]

    @pytest.mark.parametrize("ignores_syncs", [True, False])
    def test_the_run_notices_a_broken_promise(self, tmp_path, ignores_syncs):
        """A disk that ignores syncs, or sync=False held to the promise of sync=True."""
        path, disk = power.prepare(tmp_path, script := Script(0, 0, 800))
        events = power.record(path, 0, 800, 12, ignores_syncs)
        events = [event for event in events if not (ignores_syncs and event.kind == power.SYNC)]
        with pytest.raises((Disagreement, pqdb.Corrupt)):
            power.cut(disk, events, tmp_path / "cut.pqdb", script, 0, 1000, 0)


def test_writers_and_readers_agree_with_the_model(tmp_path):
    figures = crowd.run(tmp_path, seconds=2, rows=2400)
    assert figures["steps"] >= 16 and figures["trainings"] >= 1 and figures["rounds of checks"] >= 8


def test_damage_never_gives_a_wrong_result_or_a_signal(tmp_path):
    figures = damage.run(tmp_path, flips=20, aimed=8, cuts=10, rows=1200)
    assert figures["anywhere"]["detected"] and figures["truncations"]["refused at open"] >= 6


def test_upserts_reuse_their_space(tmp_path):
    figures = churn.run(tmp_path, rows=2500, dim=128, batch=500)
    assert len(figures) == 4 and all(each["growth"] < 2.5 for each in figures.values())


@pytest.mark.parametrize(
    "tamper",
    [
        lambda rows: rows.delete(2),
        lambda rows: rows.upsert(2, vectors_of(np.array(2), 1)),
        lambda rows: rows.update_metadata(2, {"noted": 9}),
    ],
    ids=["lost row", "wrong vector", "wrong metadata"],
)
def test_the_model_notices(db, tamper):
    script = Script(0, 0, 600)
    set_up(db, [script])
    assert script.step_of(db["rows"].get(script.ids), 0, 1) == 0
    check_searches(db, [script], [0], np.random.default_rng(0))
    tamper(db["rows"])
    with pytest.raises(Disagreement):
        script.step_of(db["rows"].get(script.ids), 0, 1)
