"""Bytes, hashes and compressed rows through the commands."""

from pathlib import Path

import numpy as np
import pytest

BYTES = np.random.default_rng(0).integers(256, size=(300, 8), dtype=np.uint8)


def test_byte_files_are_stored_as_bytes(sh):
    content = np.array(BYTES.shape, "<u4").tobytes() + BYTES.tobytes()
    rows = sh.load("v.u8bin", content, "--keep uint8 --metric l2")
    assert [vector for vector, _ in rows.values()] == BYTES.tolist() and sh.json("info db c")[
        "keep"
    ] == "uint8"
    assert "-128 to 127; use --keep float32" in sh.refusal("v.u8bin", None, "--keep int8")


@pytest.mark.parametrize("rows", [BYTES, np.unpackbits(BYTES, axis=1) == 1], ids=["packed", "bools"])
@pytest.mark.parametrize("file", ["out.jsonl", "out.csv", "out.parquet", "out.hdf5", "out.u8bin"])
def test_hashes_come_in_and_go_out(sh, rows, file):
    np.save("v.npy", rows)
    stored = sh.load("v.npy", None, "--metric hamming")
    assert [vector for vector, _ in stored.values()] == BYTES.tolist() and sh.json("info db c")["dim"] == 64
    sh(f"export db c {file}")
    sh(f"import db c {file} --upsert")
    assert sh.load(file, None, "--metric hamming") == stored and sh.json("info db c")["dim"] == 64


def test_hashes_are_searched_and_reported(sh):
    np.save("v.npy", BYTES)
    sh("import db c v.npy --metric hamming")
    assert "hamming" in sh("info db c").stdout
    assert "\n5 " in sh(f"search db c --vector '{BYTES[5].tolist()}' -k 1").stdout
    assert sh("report db c r.html") and "than float32" not in Path("r.html").read_text()


def test_compress_shows_its_loss_and_the_true_size(sh):
    rows = np.random.default_rng(0).standard_normal((3000, 128), np.float32)
    np.save("v.npy", rows)
    sh("import db c v.npy")
    sh("train db c")
    sh("report db c r.html")
    assert "as large as float32" in Path("r.html").read_text()
    assert "--yes" in sh.error("compress db c 4")
    info = sh.json("compress db c 4 --yes")
    assert (info["keep"], info["compress"]) == ("compressed", 4) and 0.8 < info["ceiling"] < 1
    assert f"{info['ceiling']:.3f}" in sh("info db c").stdout
    sh("report db c r.html")
    page = Path("r.html").read_text()
    assert f"{info['ceiling']:.3f}</b>ceiling" in page and "smaller than float32" in page
    assert sh.json("create db other --dim 8 --compress 8")["compress"] == 8
    sh("compress db c 64 --yes", status=2)
