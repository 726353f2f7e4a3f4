"""Text, boosts, browsing and updates from the command line."""

import json

import pytest

import pqdb
from tests.cli.conftest import write

PAGES = """id,title,year,votes,tags,vector
1,Lost connections,2001,5,"[""net""]","[1, 0]"
2,Refunds,1999,900,"[""shop"", ""net""]","[0.8, 0.6]"
3,Connecting a printer,2010,40,[],"[0, 1]"
"""


@pytest.fixture
def pages(sh):
    write("pages.csv", PAGES)
    assert "text in title" in sh("import db c pages.csv --text-field title=2").stdout


def ids(sh, line):
    return [each["id"] for each in sh.json(line)]


@pytest.mark.parametrize(
    ("line", "query", "options"),
    [
        ("--text connect", None, {"text": "connect"}),
        (
            "--text 'lsot conn' --prefix --typos --match all",
            None,
            {"text": "lsot conn", "prefix": True, "typos": True, "match": "all"},
        ),
        ("--order-by=-year --offset 1 --pin 2=1", None, {"order_by": "-year", "offset": 1, "pinned": {2: 1}}),
        (
            """--boost '{"field": "votes", "times": true}'""",
            None,
            {"boost": {"field": "votes", "times": True}},
        ),
        ("--vector [0,1] --text refund --text-weight 0.9", [0, 1], {"text": "refund", "text_weight": 0.9}),
        (
            """--vector [1,0] --boost '{"field": "votes"}' --boost '[{"where": {"year": 2010}}]'""",
            [1, 0],
            {"boost": [{"field": "votes"}, {"where": {"year": 2010}}]},
        ),
        ("--vector [1,0] --fields title,year --space default", [1, 0], {"fields": ["title", "year"]}),
        ("--vector [1,0] --min-score 0.5 -k 1", [1, 0], {"min_score": 0.5, "k": 1}),
        ("--text connect --min-score 99", None, {"text": "connect", "min_score": 99}),
        (
            """--vector '{"default": [1, 0]}' --weights '{"default": 2}'""",
            [1, 0],
            {"weights": {"default": 2}},
        ),
    ],
)
def test_search_mirrors_the_library(sh, pages, line, query, options):
    with pqdb.open("db") as db:
        expected = [(hit.id, hit.score, hit.metadata) for hit in db["c"].search(query, **options)]
    assert [(hit["id"], hit["score"], hit["metadata"]) for hit in sh.json(f"search db c {line}")] == expected
    assert len(sh(f"search db c {line} --explain").stdout.splitlines()) == 1 + len(expected)


def test_a_page_has_its_total_facets_and_snippets(sh, pages):
    line = """search db c --text connect -k 1 --total --snippet title --facet tags"""
    line += """ --facet '{"field": "year", "ranges": [2005]}' --facet '{"field": "votes", "stats": true}'"""
    page = sh.json(line)
    assert (page["total"], page["facets"]["tags"], page["facets"]["year"]) == (2, {"net": 1}, [1, 1])
    assert page["hits"][0]["snippets"] == {"title": "Lost <mark>connections</mark>"}
    assert all(part in sh(line).stdout for part in ("2 matching rows", "22.5", "<mark>", "2005 and up"))


def test_facets_have_ranges_and_stats(sh, pages):
    assert sh.json("facets db c year --ranges [2000,2005]") == [1, 1, 1]
    assert (
        sh.json("facets db c votes --stats")["sum"] == 945 and "945" in sh("facets db c votes --stats").stdout
    )


def test_neighbors_go_to_parquet(sh, pages):
    parquet = pytest.importorskip("pyarrow.parquet")
    for file in ("near.parquet", "near.jsonl"):
        sh(f"""neighbors db c {file} -k 2 --weights '{{"default": 2}}'""")
    with open("near.jsonl") as lines:
        assert parquet.read_table("near.parquet").to_pylist() == list(map(json.loads, lines))
    assert sh.json("duplicates db c none.parquet --max-distance 0")["pairs"] == 0
    with pqdb.open("db") as db:
        db["c"].insert("text", [1, 1])
    assert "one type" in sh.error("neighbors db c mixed.parquet")


def test_pages_follow_their_cursors(sh, pages):
    first = sh.json("search db c --vector [1,0] -k 2 --paged")
    last = sh.json(f"search db c --vector [1,0] -k 2 --after={first['cursor']}")
    assert [hit["id"] for hit in first["hits"] + last["hits"]] == [1, 2, 3] and last["cursor"] is None
    assert "cursor" in sh.error("search db c --vector [1,0] --after garbled")


def test_list_and_facets(sh, pages):
    assert ids(sh, "list db c --order-by -year") == [3, 1, 2]
    assert sh.json("list db c --order-by votes --offset 1 --limit 1 --fields year") == [
        {"id": 3, "metadata": {"year": 2010}}
    ]
    assert sh.json("list db c --limit 1 --vectors")[0]["vector"] == [1, 0]
    assert sh.json("""list db c --where '{"year": 5}'""") == []
    assert sh("list db c --order-by title --fields title").stdout.split("\n")[1] == "3   Connecting a printer"
    assert sh.json("facets db c tags") == [{"value": "net", "count": 2}, {"value": "shop", "count": 1}]
    assert sh("""facets db c tags --where '{"year": 2001}'""").stdout.split() == ["tags", "rows", "net", "1"]


def test_update(sh, pages):
    line = """update db c --where '{"tags": "net"}' --set '{"seen": true}' """
    line += "--increment votes=-5 --increment n --unset tags"
    assert sh.json(f"{line} --dry-run") == {"updated": 2, "dry_run": True} and "seen" not in sh.rows()[1][1]
    assert sh(line).stdout == "updated 2 rows\n"
    sh("""update db c 1 --increment '{"n": 0.5}'""")
    assert sh.rows()[1][1] == {"title": "Lost connections", "year": 2001, "votes": 0, "seen": True, "n": 1.5}
    assert "no row with the id 9" in sh.error("update db c 1 9 --increment n")
    assert "nothing was changed" in sh.error("""update db c --where '{"yaer": {"$ne": 1}}' --unset title""")
    for wrong in ("update db c 1", "update db c --unset title", "update db c 1 --set [1]"):
        sh(wrong, 2)


def test_a_collection_of_text_alone(sh):
    write(
        "notes.jsonl",
        "\n".join(json.dumps({"id": n, "body": body}) for n, body in enumerate(["Häuser", "Bäume"])),
    )
    assert "found no vector" in sh.error("import db c notes.jsonl")
    sh("import db c notes.jsonl --text-field body --language german")
    sh("import db c notes.jsonl --upsert")
    assert ids(sh, "search db c --text haus") == [0]
    sh("configure db c --language none")
    assert ids(sh, "search db c --text haus") == [] and sh.json("info db c")["language"] is None
    assert sh("info db").stdout.splitlines()[1].split() == ["c", "2", "text"]
    assert sh.json("get db c 1") == [{"id": 1, "metadata": {"body": "Bäume"}}]
    assert "closest is 'german'" in sh.error("create db d --text-field body --language germn")
    assert "no vectors" in sh.error("export db c notes.npy")


def test_importing_into_an_empty_collection_keeps_its_makeup(sh):
    write("pages.csv", PAGES)
    sh(
        "create db c --space default=2:dot --space other=3 --metric l2 --text-field title "
        """--metadata '{"model": 1}'"""
    )
    with pqdb.open("db") as db:
        before = db["c"]._definition()
        sh("import db c pages.csv")
        assert db["c"]._definition() == before and db["c"].search(text="refund").ids == [2]
    sh("configure db c --no-text")
    assert "text index" in sh.error("search db c --text refund") and sh.json("info db c")["metadata"] == {
        "model": 1
    }
