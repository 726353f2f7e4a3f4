import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import pqdb
from pqdb.cli.report import charts, gather

ALWAYS = ["Disk space", "Settings"]
OF_THE_INDEX = ["Lloyd's distortion: cells", "Lloyd's distortion: codebooks", "Cell sizes", "Codeword use"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(text for _, text in self.texts)
        self.sections = [text for tag, text in self.texts if tag == "h2"]
        assert not {"script", "link", "img", "a", "iframe"} & set(self.tags)
        assert not [
            pair for pair in self.attributes if re.search(r"^(on|href|src)|\b(nan|inf)\b", " ".join(pair))
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        if text.strip():
            self.texts.append((self.tags[-1], text))


def test_a_trained_collection(sh, trained):
    assert sh.json("report db c r.html") == {"path": "r.html", "notes": []}
    page = Page("r.html")
    measured = [
        "Recall against latency",
        "What each target gives",
        "Recall by kind of query",
        "Map of a sample",
    ]
    assert page.sections == [*measured, *OF_THE_INDEX, *ALWAYS, "Trainings"]
    with pqdb.open("db") as db:
        recall, sizes = db["c"].evaluate().recall, db["c"].health().cell_sizes
    assert f"{recall:.3f} recall@10, measured" in page.text and f"the largest {sizes.max()}" in page.text
    assert "coloured by kind" in page.text and page.text.count("kind: k0") == 200


def test_a_collection_without_vectors(sh, trained):
    sh("drop-vectors db c --yes")
    assert "vectors were dropped" in sh.json("report db c r.html")["notes"][0]
    assert Page("r.html").sections == ["Map of a sample", *OF_THE_INDEX, *ALWAYS, "Trainings"]


def test_a_trained_collection_that_was_emptied(sh, trained):
    sh("configure db c --no-auto-train")
    sh("""delete db c --where '{"kind": {"$exists": true}}'""")
    sh("report db c r.html")
    assert "The collection is empty." in Page("r.html").text


@pytest.mark.parametrize(
    "vectors", [[], [[1]], [[1, 1]] * 3, [[1e38, 0], [-1e38, 1]], [[1e-38, 0], [0, 1e-38]]]
)
def test_small_collections(vectors, sh):
    with pqdb.open("db") as db:
        db.create_collection("c", len(vectors[0]) if vectors else 3, metric="l2").insert(
            range(len(vectors)), vectors
        )
    sh("report db c r.html")
    page = Page("r.html")
    assert page.sections == ["Map of a sample"] * bool(vectors) + ALWAYS
    assert page.tags.count("circle") == len(vectors)


def test_stored_text_stays_text(sh):
    hostile = '"></title><script>x</script><img src=x>&amp;'
    with pqdb.open("db") as db:
        db.create_collection(hostile, 1).insert([hostile, 1], [[1], [2]], [{hostile: hostile}] * 2)
    sh(f"report db '{hostile}' r.html --color-by '{hostile}'")
    texts = Page("r.html").texts
    assert {("h1", hostile), ("i", hostile), ("title", f"{hostile}: pqdb report")} <= set(texts)


def test_a_failed_report_keeps_the_earlier_one(sh, small):
    sh("report db c r.html")
    earlier = Path("r.html").read_bytes()
    assert "no sampled row has a field" in sh.error("report db c r.html --color-by nope")
    assert Path("r.html").read_bytes() == earlier


def test_the_map_is_the_principal_plane():
    vectors = np.random.default_rng(0).normal(size=(300, 20)) * np.geomspace(9, 0.1, 20) + 50
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points, explained = gather._principal_plane(vectors)
    assert explained == pytest.approx((sizes[:2] ** 2).sum() / (sizes**2).sum())
    assert np.abs(points / np.linalg.norm(points, axis=0)) == pytest.approx(np.abs(left[:, :2]), abs=1e-6)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 0), (5, 5), (0.349, 0.651), (0, 341), (1e-60, 3e-60), (1e70, 1e77)]
)
def test_ticks_span_any_range(low, high):
    ticks = charts.ticks(low, high)
    assert 2 <= len(ticks) <= 8 and ticks[0] <= low * (1 + 1e-9) and high <= ticks[-1] * (1 + 1e-9)


def test_only_an_earlier_report_is_overwritten(sh, small):
    Path("index.html").write_text("precious")
    assert "pass --force" in sh.error("report db c index.html")
    assert Path("index.html").read_text("utf-8") == "precious"
    sh("report db c index.html --force")
    sh("report db c index.html")
