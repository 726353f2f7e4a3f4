"""Catalogues as shops, spreadsheets and databases export them: they import, and can then be searched."""

import datetime
import json
import os
import sys
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pqdb
from tests.cli.conftest import write

FILMS = "Id,Title\n1,Alien\n2,Heat\n"
DAY = datetime.date(2024, 1, 31)
NOON = datetime.datetime(2024, 1, 31, 12, 30)


def fields(sh, file, content, options=""):
    """The metadata that a file gives, by id. It must give no vectors."""
    write(file, content)
    sh(f"import db c {file} {options}")
    with pqdb.open("db") as db:
        assert not db["c"].info().spaces
        return {record.id: record.metadata for record in db["c"].scan()}


def found(sh, words):
    return [hit["id"] for hit in sh.json(f"search db c --text {words}")]


@pytest.mark.parametrize(
    ("file", "content", "options", "field"),
    [
        ("a.csv", FILMS, "--text-field Title", "title"),
        ("a.csv", FILMS, "--text-field TITLE=2", "title"),
        ("a.csv", FILMS, "--text-field title --keep-case", "Title"),
        ("a.csv", FILMS.replace("Title", "Product  Name"), "--text-field 'Product Name'", "product name"),
        ("a.csv", FILMS.replace("Title", "Body (HTML)"), "--text-field 'body (html)'", "Body (HTML)"),
        ("a.csv", FILMS.replace("Title", "Cafe\u0301"), "--text-field Café", "café"),
        ("a.csv", "1,Alien\n2,Heat\n", "--text-field 2", "2"),
        ("a.txt", FILMS.replace(",", "\t").encode("utf-16"), "--text-field Title", "title"),
        ("a.jsonl", '{"Id": 1, "Title": "Alien"}\n{"Id": 2, "Title": "Heat"}', "--text-field title", "Title"),
    ],
)
def test_a_text_field_is_found_however_it_is_spelt(file, content, options, field, sh):
    assert fields(sh, file, content, options) == {1: {field: "Alien"}, 2: {field: "Heat"}}
    sh(f"import db c {file} {options} --upsert")
    assert found(sh, "heat") == [2]


@pytest.mark.parametrize("options", ["", "--text-field title"])
def test_a_header_takes_the_spelling_of_the_collections_text_field(options, sh):
    sh("create db c --text-field Title")
    assert fields(sh, "a.csv", FILMS.replace("Title", "TITLE"), options)[1] == {"Title": "Alien"}
    assert found(sh, "alien") == [1]


@pytest.mark.parametrize(
    ("file", "content", "options", "hint"),
    [
        ("a.csv", FILMS, "--text-field Titel", "'Titel'; the file's fields are 'title'"),
        ("a.csv", FILMS, "--text-field title --text-field plot", "'plot'"),
        ("a.csv", FILMS, "--text-field title --ignore title", "the file has no fields"),
        ("a.csv", "id,title,x\n1,,a\n", "--text-field title", "'title'"),
        ("a.jsonl", '{"id": 1, "sku": 5}', "--text-field sku", "--type 'sku=text' converts them"),
        ("a.jsonl", '{"id": 1, "a": {"b": "x"}}', "--text-field a.c", "'a.c'"),
        ("a.jsonl", '{"id": 1, "vector": [1]}', "--text-field title", "the file has no fields"),
    ],
)
def test_a_text_field_that_no_row_has_is_refused(file, content, options, hint, sh):
    message = sh.refusal(file, content, options)
    assert "no row has text in the field" in message and hint in message
    assert sh.json("info refused") == []


def test_text_fields_of_a_collection_that_exists(sh, tiny_batches):
    sh("create db c --text-field title --text-field plot")
    write("a.csv", "id,name\n1,Alien\n")
    assert "no row has text in the field 'title'" in sh.error("import db c a.csv")
    write("b.csv", "id,title\n" + "".join(f"{n},\n" for n in range(9)) + "9,Heat\n")
    assert "no row has text in the field 'plot'" in sh("import db c b.csv").stderr
    assert "'plot'" in sh.error("import db c b.csv --upsert --text-field title --text-field plot")
    assert found(sh, "heat") == [9] and sh.json("count db c") == {"count": 10}


def test_text_that_looks_like_numbers_and_ids_can_be_searched(sh):
    rows = fields(sh, "a.csv", "id,title\nAB-1,1984\nCD-2,2012\n7,Up\n", "--text-field title --text-field id")
    assert rows["AB-1"] == {"id": "AB-1", "title": "1984"}
    assert (found(sh, "1984"), found(sh, "CD-2")[0]) == (["AB-1"], "CD-2")


def test_text_inside_objects_and_lists(sh):
    fields(sh, "a.jsonl", '{"id": 1, "about": [{"tags": ["red"]}], "n": 77}', "--text-field about.tags")
    assert found(sh, "red") == [1]
    sh("import db other a.jsonl --text-field n --type n=text")
    assert sh.json("search db other --text 77")[0]["id"] == 1


@pytest.mark.parametrize(
    ("file", "content", "options", "row"),
    [
        ("a.csv", "id;name;sort1;sort2\n1;Mug;3;4\n", "--text-field name", {"sort1": 3, "sort2": 4}),
        ("a.csv", "id;name;p1;p2\n1;Mug;3,5;\n", "--text-field name", {"p1": 3.5}),
        ("a.csv", "id,name,label_0,label_1\n1,Mug,3,4\n", "--text-field name", {"label_0": 3, "label_1": 4}),
        ("a.csv", "id,name,img1,img3\n1,Mug,3,4\n", "--text-field name", {"img1": 3, "img3": 4}),
        ("a.csv", 'id,name,sizes\n1,Mug,"[38, 40]"\n', "--text-field name", {"sizes": [38, 40]}),
        ("a.csv", "id,name,sizes\n1,Mug,38|40\n", "--text-field name", {"sizes": "38|40"}),
        ("a.csv", "1,Mug,9.99,12.5\n", "--text-field 2", {"3": 9.99, "4": 12.5}),
        ("a.csv", "1,Mug,2001,kitchen,9.99\n", "--text-field 2", {"3": 2001, "4": "kitchen", "5": 9.99}),
        ("a.jsonl", '{"id": 1, "name": "Mug", "at": [48.5, 2.5]}', "--text-field name", {"at": [48.5, 2.5]}),
    ],
)
def test_a_catalogues_numbers_are_no_vector(file, content, options, row, sh):
    assert fields(sh, file, content, options) == {1: {options.split()[1]: "Mug", **row}}


def test_word_vectors_go_into_a_collection_with_text_fields(sh):
    sh("create db c --dim 2 --text-field title")
    write("a.txt", "the 1 2\n")
    sh("import db c a.txt")
    assert sh.rows() == {"the": ([1, 2], {})}


def test_a_filter_in_a_file_that_powershell_saved(sh):
    fields(sh, "a.csv", FILMS, "--text-field title")
    write("where.json", '{"title": "Heat"}'.encode("utf-16"))
    assert sh.json("count db c --where @where.json") == {"count": 1}


def test_a_first_row_with_gaps_is_no_title(sh):
    text = "Exported,today,,\n1,Mug,,\n2,Pan,Acme,12.5\n3,Cup,Acme,2.5\n4,Pot,Acme,7.5\n"
    assert list(fields(sh, "a.csv", text, "--text-field 2")) == [1, 2, 3, 4]
    assert "looks like an integer" in sh.refusal("a.csv", "1.0,Mug\n2.0,Pan\n", "--text-field 2")


def test_a_note_below_the_table_is_no_row(sh):
    message = sh.refusal("a.csv", FILMS + "Prices include tax,\nPage 1,\n", "--text-field title")
    assert "line 4: this looks like a note" in message
    assert list(fields(sh, "a.csv", FILMS + "x,Up\ny,\n", "--text-field title")) == [1, 2, "x", "y"]


def test_a_title_may_start_like_a_comment(sh):
    rows = fields(sh, "a.csv", "title,by\n#Alive,\n# a remark,\nDune,Herbert\n", "--text-field title")
    assert [row["title"] for row in rows.values()] == ["#Alive", "Dune"]


def test_a_first_row_of_words_is_data_if_columns_go_by_number(sh):
    assert list(fields(sh, "a.csv", "a,Mug\nb,Cup\n", "--text-field 2")) == ["a", "b"]
    sh("import db other a.csv --text-field 1")
    assert sh.json("get db other 1")[0]["metadata"] == {"1": "b", "2": "Cup"}


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"vector": [1.0, 2.0]}, ""),
        ({"title_embedding": [1.0, 2.0], "sizes": [38, 40]}, ""),
        ({"e0": 1.0, "e1": 2.0, "sort1": 5, "sort2": 6}, ""),
        ({"emb_1": 1.0, "emb_2": 2.0}, ""),
        ({"p1": 1.0, "p2": 2.0}, "--vector-column p1:p2"),
        ({"features": [1.0, 2.0] + [0.5] * 30}, ""),
    ],
)
@pytest.mark.parametrize("file", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_vector_beside_text_is_found_if_something_says_so(columns, options, file, sh):
    row = {"id": 1, "name": "Mug", **columns}
    write("a.csv", ",".join(row) + "\n" + ",".join(f'"{value}"' for value in row.values()))
    write("a.jsonl", json.dumps(row))
    pq.write_table(pa.Table.from_pylist([row]), "a.parquet")
    assert sh.load(file, None, f"--text-field name {options}")[1][0][:2] == [1, 2]


def column(cells):
    return "id,name,x\n" + "".join(f'{n},a,"{cell}"\n' for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["2024-01-31", "", "n/a", "0000-00-00"], "", [DAY, None, None, None]),
        (["2024-01-31T12:30", "2024-01-31 12:30:00.000"], "", [NOON, NOON]),
        (["2024-01-31", "2024-01-31 12:30"], "", [datetime.datetime(2024, 1, 31), NOON]),
        (
            ["2024-01-31T12:30:00Z", "2024-01-31 13:30:00 +0100", "2024-01-31 12:30:00 UTC"],
            "",
            [NOON.replace(tzinfo=datetime.UTC)] * 3,
        ),
        (["31/01/2024", "01/02/2024"], "", [DAY, datetime.date(2024, 2, 1)]),
        (["1/31/2024 12:30 PM", "1/2/2024 12:00 AM"], "", [NOON, datetime.datetime(2024, 1, 2)]),
        (["01/02/2024"], "--date-order mdy", [datetime.date(2024, 1, 2)]),
        (["01.02.2024"], "", [datetime.date(2024, 2, 1)]),
        (["31 Jan 2024", "January 31, 2024", "31-Jan-2024", "2024/1/31"], "", [DAY] * 4),
        (["1/31/24", "20240131"], "--type x=date", [DAY, DAY]),
        (["2024-01-31"], "--type x=text", ["2024-01-31"]),
        (["1.2.3", "2024-13-45", "12 red 2024", "2024-01-31"], "", None),
        (["45322", "45322.5208333333"], "--type x=datetime", [datetime.datetime(2024, 1, 31), NOON]),
        (["$1,299", "-$5", "7", "#DIV/0!"], "", [1299, -5, 7, None]),
        (["1.234,50 €", "5\u00a0€"], "--decimal ,", [1234.5, 5]),
        (["$5", "5 €"], "", None),
        (["$5", "$6", "on request"], "", None),
        (["$", "$$", "5 kg"], "", None),
        (["$1,234.50", "5 €"], "--type x=number", [1234.5, 5]),
    ],
)
def test_dates_and_amounts(cells, options, values, sh):
    rows = fields(sh, "a.csv", column(cells), f"--text-field name {options}")
    assert [row.get("x") for row in rows.values()] == (values or cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024"], "line 2: '01/02/2024' in column 'x' may start with the day or the month"),
        (["31/01/2024", "01/31/2024"], "line 3: '01/31/2024' in column 'x' has its day and month in another"),
        (["1/31/24"], "has no century"),
        (["2024-01-31", "2024-02-01", "soon"], "line 4: 'soon' in column 'x' is not a date"),
    ],
)
def test_unclear_dates_are_refused(cells, message, sh):
    assert message in sh.refusal("a.csv", column(cells), "--text-field name")


def test_dates_can_be_filtered_and_stated_for_json(sh):
    fields(sh, "a.csv", column(["2024-01-31", "2020-02-02"]), "--text-field name")
    assert sh.json("""count db c --where '{"x": {"$gt": {"$date": "2023-01-01"}}}'""") == {"count": 1}
    line = '{"vector": [1], "day": "2024-01-31"}'
    assert sh.load("a.jsonl", line)[0][1] == {"day": "2024-01-31"}
    assert sh.load("a.jsonl", line, "--type Day=date")[0][1] == {"day": DAY}
    assert "line 1: '2024-01-31' in column 'day' is not" in sh.refusal("a.jsonl", line, "--type day=int")


def test_mongoexport(sh):
    oid, key = "65b9f1c2e4b0a1d2c3f40001", uuid.UUID(int=1)
    document = {
        "_id": {"$oid": oid},
        "embedding": [{"$numberDouble": "0.5"}, {"$numberInt": "2"}],
        "added": {"$date": "2024-01-31T12:30:00.000Z"},
        "born": {"$date": {"$numberLong": "-1000"}},
        "views": {"$numberLong": "9007199254740993"},
        "prices": [{"$numberDecimal": "19.99"}, {"$numberDecimal": "0.12345678901234567891"}],
        "owner": {"id": {"$oid": oid}},
        "raw": {"$binary": {"base64": "AAE=", "subType": "00"}},
        "key": {"$binary": {"base64": "AAAAAAAAAAAAAAAAAAAAAQ==", "subType": "04"}},
        "own": {"$oid": "not one"},
    }
    expected = {
        "added": NOON.replace(tzinfo=datetime.UTC),
        "born": datetime.datetime(1969, 12, 31, 23, 59, 59, tzinfo=datetime.UTC),
        "views": 2**53 + 1,
        "prices": [19.99, Decimal("0.12345678901234567891")],
        "owner": {"id": oid},
        "raw": b"\0\1",
        "key": str(key),
        "own": {"$oid": "not one"},
    }
    rows = {oid: ([0.5, 2], expected)}
    assert sh.load("a.json", json.dumps(document)) == sh.load("a.json", json.dumps([document])) == rows
    packed = {"_id": 1, "embedding": {"$binary": {"base64": "JwAAAP5CAADgQA==", "subType": "09"}}}
    assert sh.load("a.json", json.dumps(packed)) == {1: ([127, 7], {})}


def test_a_stored_dict_that_looks_like_a_mongodb_tag_comes_back(sh):
    with pqdb.open("source") as db:
        db.create_collection("c", 1).insert(1, [1], {"n": {"$numberInt": "5"}})
    sh("export source c a.jsonl")
    assert sh.load("a.jsonl", None) == sh.rows(path="source")


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ("Total,,7.5\n", 4),
        (",TOTAL:,7.50\n", 4),
        ("Total,2 items,7.5\n", 4),
        ("Total,,3.75\n", 4),
        ("Total,,\n", 4),
        ("Subtotal,,7.5\n3,Pan,1\n", 4),
        ("3,Pan,1\nGrand total,,8.5\n", 5),
    ],
)
def test_a_row_of_totals_is_refused(rest, line, sh):
    text = "id,name,price\n1,Mug,2.5\n2,Cup,5\n" + rest
    assert f"line {line}: this is a row of totals" in sh.refusal("a.csv", text, "--text-field name")


@pytest.mark.parametrize(
    "text",
    ["name,n\nShell,2\nBP,3\nTotal,4\n", "name,n,x\nBP,2,a\nTotal,2,b\nEni,1,c\n", "name\na\nb\ntotal\n"],
)
def test_a_row_may_be_called_total(text, sh):
    assert len(fields(sh, "a.csv", text, "--text-field name")) == 3


@pytest.mark.parametrize(
    "values",
    [
        [5, 2**40],
        [True, False],
        ["02134", "10001"],
        [DAY, None],
        [1.5, 2.0],
        ["a/b=c", "NA"],
        ["1", "2", "x"],
    ],
    ids=str,
)
def test_the_types_of_parquet_partitions(values, sh):
    table = pa.table({"id": range(len(values)), "vector": [[1.0]] * len(values), "part": values})
    pq.write_to_dataset(table, "out", ["part"])
    rows = sh.load("out", None)
    assert [rows[id][1].get("part") for id in range(len(values))] == values
    assert type(rows[0][1]["part"]) in (type(values[0]), float)
    assert type(sh.load("out", None, "--type part=text")[0][1]["part"]) is str


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook(sh):
    book = workbook(
        Cover=[["Our products"], ["2024"]],
        Products=[
            [],
            [None, "Price list"],
            [None, "ID", "Title", "Group", "Price", "Zip", "Added", "Seen", "Sold"],
            [None, 7, " Mug ", "Kitchen", 1.234, "02134", DAY, NOON, True],
            [],
            [None, "007", 1984, None, 5, "10001", None, DAY, False],
        ],
        Lists=[["a", "b"], ["c", "d"]],
    )
    book["Products"].merge_cells("D4:D6")
    book["Lists"].sheet_state = "hidden"
    book.save("a.xlsx")
    mug = {"title": "Mug", "price": 1.234, "zip": "02134", "added": DAY, "seen": NOON, "sold": True}
    book = {
        "title": "1984",
        "price": 5,
        "zip": "10001",
        "seen": datetime.datetime(2024, 1, 31),
        "sold": False,
    }
    rows = fields(sh, "a.xlsx", None, "--text-field Title --decimal ,")
    assert rows == {7: mug | {"group": "Kitchen"}, "007": book | {"group": "Kitchen"}}
    assert {type(row["title"]) for row in rows.values()} == {str} and found(sh, "1984") == ["007"]


def test_vectors_in_a_workbook(sh):
    wide, lists = [["id", "e0", "e1"], [1, 0.5, 1e-7]], [["id", "vector"], [2, "[1, 2]"]]
    workbook(Wide=wide, Lists=lists).save("a.xlsx")
    assert "tables on the sheets 'Wide', 'Lists'; choose one with --sheet" in sh.refusal("a.xlsx", None)
    assert "no sheet 'x'" in sh.refusal("a.xlsx", None, "--sheet x")
    assert sh.load("a.xlsx", None, "--sheet wide") == {1: ([0.5, np.float32(1e-7)], {})}
    assert sh.load("a.xlsx", None, "--sheet Lists") == {2: ([1, 2], {})}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["id", "name"], [1234567890123456789, "a"]], "row 2: the id"),
        (
            [[], ["id", "name", "n"], [1, "a", 2], [2, "b", 3], ["Total", None, 5]],
            "row 5: this is a row of totals",
        ),
        ([], "it has no rows"),
    ],
)
def test_a_workbook_that_is_refused(rows, message, sh):
    workbook(Sheet=rows).save("a.xlsx")
    assert message in sh.refusal("a.xlsx", None, "--text-field name")


def test_a_damaged_workbook_and_a_missing_extra(sh, monkeypatch):
    assert "cannot be read as excel" in sh.refusal("a.xlsx", FILMS)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "excel extra, which is missing: pip install python-calamine" in sh.refusal("a.xlsx", None)
    assert not os.path.exists("refused")
