"""Which queries find which text."""

import numpy as np
import pytest

import pqdb
from pqdb.indexes.text.tokens import LANGUAGES


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with pqdb.open(tmp_path_factory.mktemp("words"), sync=False) as db:
        yield db


def holding(db, texts, language="english"):
    rows = db.create_collection(f"c{len(db.collections())}", text="text", language=language)
    rows.insert(range(len(texts)), None, [{"text": text} for text in texts])
    return rows


def matching(rows, operator, words):
    return sorted(record.id for record in rows.scan(where={"text": {operator: words}}))


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        ("english", "She was RUNNING.", "runs"),
        ("english", "the user's guide", "users"),
        ("english", "the user\u2019s guide", "users"),
        ("english", "To be, or not to be", "to be"),
        ("english", "Café Zoë", "cafe zoe"),
        ("english", "cafe", "Cafe\u0301"),
        ("english", "Łódź, Ørsted, İstanbul", "lodz orsted istanbul"),
        ("english", "\ufb01nal \uff21\uff22\uff23", "final abc"),
        ("english", "hy\xadphen", "hyphen"),
        ("english", "STRASSE", "Straße"),
        ("english", "raised ERR_CONN_4012:", "conn"),
        ("english", "err conn 4012", "ERR_CONN_4012"),
        ("english", "getHTTPResponse()", "response"),
        ("english", "gethttpresponse", "getHTTPResponse"),
        ("english", "self.max_retries = 3", "max_retries"),
        ("english", "state-of-the-art", "state of the art"),
        ("english", "we did it 🎉\ufe0f", "🎉"),
        ("english", "我住在東京都", "東京"),
        ("english", "我的猫很小", "猫"),
        ("english", "新しいiPhoneを買った", "iphone"),
        ("english", "서울에서 만나요", "서울"),
        ("english", "ฉันชอบกินข้าวผัด", "ข้าว"),
        ("english", "nul\0byte", "byte"),
        ("english", "é" * 5000, "É" * 5000),
        ("german", "die Häuser", "Haus"),
        ("french", "l'école est mangée", "ecole manger"),
        ("portuguese", "informações", "informação"),
        ("portuguese", "informacao", "informação"),
        ("portuguese", "informação", "informacao"),
        ("portuguese", "informac\u0327o\u0303es", "informação"),
        ("english", "\u304b\u3099き", "がき"),
        ("russian", "КНИГАМИ", "книга"),
        ("greek", "ΚΟΣΜΟΣ", "κόσμος"),
        (None, "The Who", "the"),
        *(
            ("english", *pair)
            for one, other in [
                ("wifi", "Wi-Fi"),
                ("emails", "e-mail"),
                ("nodejs", "Node.js"),
                ("oneill", "O'Neill"),
                ("dont", "don\u2019t"),
                ("lrucache", "lru_cache"),
                ("tshirt", "T-shirts"),
                ("xr500", "XR-500"),
                ("750 ml", "750ml"),
                ("10000", "10,000"),
                ("GPU", "GPUs"),
                ("pdf", "pdfs"),
            ]
            for pair in [(one, other), (other, one)]
        ),
    ],
)
def test_a_query_finds_its_text(database, language, text, query):
    rows = holding(database, ["filler", text], language)
    assert rows.search(text=query).ids == matching(rows, "$match", query) == [1]
    assert rows.search(text=query, match="all").ids == [1]
    assert rows.search(text=query)[0].spans("text")


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        (None, "running", "run"),
        ("english", "the cat", "the dog"),
        ("english", "a3f9e", "a3f9"),
        ("english", "w12", "w13"),
        ("english", "500ml", "750ml"),
        ("english", "1.5", "15"),
        ("english", "1,2", "12"),
        ("english", ["750", "ml"], "750ml"),
        ("english", "京都", "東京"),
        ("english", "कुल", "कल"),
        ("english", "мой", "мои"),
        ("english", "かき", "かぎ"),
    ],
)
def test_other_words_are_no_hit(database, language, text, query):
    assert holding(database, [text], language).search(text=query).ids == []


@pytest.mark.parametrize(
    ("query", "right", "others"),
    [
        ("ERR_CONN_4012", "got ERR_CONN_4012, then more", ["ERR_CONN_4013 4012", "4012 conn err"]),
        ("v2.14.3", "see pkg-v2.14.3-rc1 here", ["v2.3.14", "v2.14.30 3"]),
        ("C++", "written in C++17", ["C", "C#"]),
        ("c#", "written in C#.", ["C", "C++"]),
        ("XR-500", "the XR-500 mixer", ["500 XR", "XR-5000"]),
    ],
)
def test_an_identifier_beats_its_parts(database, query, right, others):
    rows = holding(database, [*others, right])
    assert rows.search(text=query, k=1).ids == matching(rows, "$match", query) == [len(others)]


def test_an_identifier_alone_finds_a_long_row_before_short_ones_with_its_parts(database):
    rows = holding(database, ["325 DVC", "DVC-325 " + "camera " * 3000, *["other words"] * 300])
    assert rows.search(text="DVC-325").ids == [1, 0]


def test_a_stop_word_in_capitals_is_a_name(database):
    rows = holding(database, ["HR department", "IT department", "new guidelines", "WHO guidelines", "and"])
    assert rows.search(text="IT department").ids == [1, 0]
    assert rows.search(text="WHO guidelines (new)", match="all").ids == []
    assert rows.search(text="WHO guidelines").ids == [3, 2]
    assert rows.search(text="it department").ids == rows.search(text="department AND it").ids == [0, 1]


def test_a_number_and_a_unit_in_two_fields_are_not_joined(database):
    rows = database.create_collection("fields", text=["size", "unit"])
    rows.insert([0, 1], None, [{"size": "750", "unit": "ml"}, {"size": "1.5 l"}])
    assert rows.search(text="750ml").ids == []
    assert rows.search(text="1.5l", match="all").ids == [1]


def test_a_version_is_found_without_its_v(database):
    assert holding(database, ["3.14.2", "in v2.14.3"]).search(text="2.14.3").ids[0] == 1


def test_a_phrase_keeps_its_order_and_stays_within_a_string(database):
    rows = holding(database, ["Out of memory!", "memory of out", ["out of", "memory"], "out, of... memories"])
    assert matching(rows, "$phrase", "out of memory") == [0, 3]
    assert matching(rows, "$match", "out of memory") == [0, 1, 2, 3]
    assert matching(rows, "$phrase", "out memory") == matching(rows, "$match", "?!") == []
    rows = holding(database, ["東京 大学", "大学 東京", "東京大学"])
    assert matching(rows, "$phrase", "東京 大学") == [0, 2]
    assert matching(rows, "$phrase", "東京大学") == [2]


def test_match_needs_each_word_in_either_of_its_forms(database):
    texts = [
        "informações úteis de organizações",
        "organizacao informacao uteis",
        "informação útil",
        "úteis organização",
    ]
    assert matching(holding(database, texts, "portuguese"), "$match", "informação organização uteis") == [
        0,
        1,
    ]


def test_a_repeated_word_counts_each_time(database):
    rows = holding(database, ["red", "blue"])
    assert rows.search(text="blue red blue").scores[0] == 2 * rows.search(text="blue").scores[0]


def test_any_string_is_a_query_and_finds_the_row_that_holds_it(database):
    rng = np.random.default_rng(0)
    alphabet = list("aAbBv19_.-+#'\"()*: \t\0é\u0301ß東京か\u0e02\u0e49🎉\u200d\ufdfa\u3300\U0010ffff")
    texts = ["".join(rng.choice(alphabet, rng.integers(30))) + " end" for _ in range(300)]
    rows = holding(database, texts)
    for id, text in enumerate(texts):
        assert id in rows.search(text=text[:-4] + " end", k=300).ids
        assert id in matching(rows, "$phrase", text) and id in matching(rows, "$match", text)
    for query in ("", " ", "\ud800", '"', "NEAR(", "\u0301" * 50_000 + "\u0316" * 50_000):
        assert rows.search(text=query).ids == []
    assert database.verify() == []


def test_every_language_works(database):
    for language in LANGUAGES:
        assert holding(database, ["s", "kalamazoo ñandú"], language).search(text="Ñandú").ids == [1]
