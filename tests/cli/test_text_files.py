"""Files as people save them give the rows of the clean file, or a message with the line and the cause."""

import gzip
import json
import os

import numpy as np
import pytest

from pqdb.formats.vectors import parse_vector
from tests.cli.conftest import tiny_reads

ROWS = {
    1: ([0.5, -1.25], {"title": "Amélie", "year": 2001}),
    2: ([2.0, 0.125], {"title": "Up", "year": 2009}),
}
WIDE = "id,title,year,v0,v1\n1,Amélie,2001,0.5,-1.25\n2,Up,2009,2,0.125\n"
LISTS = 'id,title,year,vector\n1,Amélie,2001,"[0.5, -1.25]"\n2,Up,2009,"[2, 0.125]"\n'
OBJECTS = [{"id": id, "vector": vector, **fields} for id, (vector, fields) in ROWS.items()]
JSONL = "".join(json.dumps(each) + "\n" for each in OBJECTS)

HABITS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "no last newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
TABLE_HABITS = {
    "title": lambda text: "Films, by year\n\n" + text,
    "padded title": lambda text: "Films,,,\nExported,2024-01-31,,\n,,,\n" + text,
    "comments": lambda text: "# made by hand\n" + text + "# the end\n",
    "sep line": lambda text: "sep=,\n" + text,
    "empty rows": lambda text: text.replace("\n2", "\n,,,\n2"),
    "rule": lambda text: text.replace("\n1", "\n---,---,---,---\n1"),
    "fence": lambda text: f"```csv\n{text}```\n",
    "header case": lambda text: text.replace("id,title,year,v", " ID , Title,YEAR ,V"),
    "joined files": lambda text: text.replace("\n2", "\n" + text.partition("\n")[0] + "\n2"),
    "final delimiter": lambda text: text.replace("\n", ",\n"),
    "spaces": lambda text: text.replace(",", ", "),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_of_any_text_file(habit, sh):
    for name, text in (
        ("a.csv", WIDE),
        ("a.CSV", LISTS),
        ("a.tsv", WIDE.replace(",", "\t")),
        ("a.jsonl", JSONL),
    ):
        assert sh.load(name, HABITS[habit](text)) == ROWS
    assert sh.load("a.json", HABITS[habit](json.dumps(OBJECTS, indent=1))) == ROWS
    for counts in ("", "2 2\n"):
        words = sh.load("a.txt", HABITS[habit](counts + "7 1 0.5\ncafé -1 2\n"))
        assert words == {"7": ([1, 0.5], {}), "café": ([-1, 2], {})}


@pytest.mark.parametrize("habit", TABLE_HABITS)
@pytest.mark.parametrize("text", [WIDE, LISTS], ids=["wide", "lists"])
def test_habits_of_tables(habit, text, sh):
    assert sh.load("a.csv", TABLE_HABITS[habit](text)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_byte_order_mark_names_the_encoding(encoding, size, sh, monkeypatch):
    tiny_reads(monkeypatch, size)
    for name, text in (("a.txt", WIDE.replace(",", "\t")), ("a.csv", LISTS), ("a.jsonl", JSONL)):
        assert sh.load(name, ("\ufeff" + text.replace("\n", "\r\n")).encode(encoding)) == ROWS
    assert sh.load("a.txt", "\ufeffé 1 2\r\n".encode(encoding)) == {"é": ([1, 2], {})}


def test_another_encoding_must_be_named(sh):
    assert sh.refusal("a.csv", WIDE.encode("cp1252")).startswith("a.csv, line 2: this is not utf-8")
    for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-32"):
        assert sh.load("a.csv", WIDE.encode(encoding), f"--encoding {encoding}") == ROWS
    assert "not a text encoding" in sh("import db c a.csv --encoding zip", 2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "[0.5, -1.25, 2]",
        "[ 5.0e-01 -1.25\n  2.   ]",
        "array([ 0.5 , -1.25,  2.  ], dtype=float32)",
        "tensor([[0.5, -1.25, 2.]], grad_fn=<X>)",
        "[np.float32(0.5), np.float64(-1.25), np.int64(2)]",
        "{0.5,-1.25,2}",
        "(0.5, \u22121.25, 2,)",
        "0.5 -1.25 2",
        "0.5|-1.25|2",
        "[0,5 | -1,25 | 2]",
        "[0,5; -1,25; 2]",
        "[0,5 -1,25 2]",
        "[0,5, -1,25, 2]",
    ],
)
def test_vectors_as_they_are_printed(text):
    assert parse_vector(text).tolist() == [0.5, -1.25, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (str(np.ones(2000)), "cut short"),
        ("[1, 2", "closing"),
        ("[]", "empty"),
        ("[1_0]", "not a"),
        ("[1,,2]", "empty"),
    ],
)
def test_broken_vectors(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_vector(text)


def test_ids_are_never_altered(sh):
    texts = ["7", "007", "+7", "-0", "1e5", "NA", "1.5", str(2**53 + 1), str(2**63 - 1), str(2**63), "-5"]
    table = "id,vector\n" + "".join(f"{text},[1]\n" for text in texts)
    assert list(sh.load("a.csv", table)) == [7, *texts[1:7], 2**53 + 1, 2**63 - 1, str(2**63), -5]
    assert list(sh.load("a.csv", None, "--text-ids")) == texts
    assert "line 2: the id '1.23457E+17' looks like" in sh.refusal("a.csv", "id,vector\n1.23457E+17,[1]\n")
    assert list(sh.load("a.csv", "id,vector\n12.0,[1]\n", "--type id=int")) == [12]
    assert list(sh.load("a.csv", None, "--text-ids")) == ["12.0"]


def column(sh, cells, options="", delimiter=","):
    lines = [("id", "x", "vector"), *((str(n), f'"{cell}"', "[1]") for n, cell in enumerate(cells))]
    text = "\n".join(map(delimiter.join, lines))
    return (
        text
        if options is None
        else [fields.get("x") for _, fields in sh.load("a.csv", text, options).values()]
    )


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1", "2.5", "", "n/a", "NaN", str(2**53 + 1)], "", [1, 2.5, None, None, None, 2**53 + 1]),
        (["10001", "02134", "90210"], "", ["10001", "02134", "90210"]),
        (["1", str(2**64)], "", ["1", str(2**64)]),
        (["Heat", "1984", "NA", "Up"], "", ["Heat", "1984", "NA", "Up"]),
        (["TRUE", "false", ""], "", [True, False, None]),
        (['[""a"", 1]', "['b']", '{""c"": null}'], "", [["a", 1], ["b"], {"c": None}]),
        (["[REC]", "[1]"], "", ["[REC]", "[1]"]),
        (["1,234.5", "12,000"], "", [1234.5, 12000]),
        (["1.234,5", "12.000"], "--decimal ,", [1234.5, 12000]),
        (["1,234"], "--decimal .", [1234]),
        (["1,234"], "--decimal ,", [1.234]),
        (["1", "'71"], "--type x=text", ["1", "'71"]),
        (["yes", "0"], "--type X=bool", [True, False]),
        (["007", "8.0"], "--type x=int", [7, 8]),
        (["a"], "--ignore x", [None]),
    ],
)
def test_a_column_has_one_type(cells, options, values, sh):
    assert repr(column(sh, cells, options)) == repr(values)


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["1", "2", "about 3"], ",", "line 4: 'about 3' in column 'x' is not a number"),
        (["5", "1,234"], ",", "line 3: '1,234' in column 'x' may have a decimal mark or a thousands mark"),
        (["1.234"], ";", "line 2: '1.234' in column 'x' may have a decimal mark"),
        (["1,2"], ",", "line 2: '1,2' in column 'x' may be a number or a list"),
        (["1,5", "2,5", "3.5"], ";", "line 4: '3.5' in column 'x' has another decimal mark"),
    ],
)
def test_an_unclear_column_is_refused(cells, delimiter, message, sh):
    assert message in sh.refusal("a.csv", column(sh, cells, None, delimiter))


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("0.5,1\n2,3\n", "", {0: ([0.5, 1], {}), 1: ([2, 3], {})}),
        ("0,5;1,5\n2,5;3,5\n", "", {0: ([0.5, 1.5], {}), 1: ([2.5, 3.5], {})}),
        ("5.0e-01 1.0e+00\n", "--delimiter space", {0: ([0.5, 1], {})}),
        ("id,0.5,1.5\ntotal,2,3\n", "", {"id": ([0.5, 1.5], {}), "total": ([2, 3], {})}),
        ("9,0.5,1\n", "--id-column 1", {9: ([0.5, 1], {})}),
        ('9,"[1, 2]",a\n', "", {9: ([1, 2], {"3": "a"})}),
        (",0,1\n9,0.5,1\n", "", {9: ([0.5, 1], {})}),
        ("0,1\n0.5,1\n", "", {0: ([0.5, 1], {})}),
        ("0,1\n2,1\n", "--no-header --first-id 5", {5: ([0, 1], {}), 6: ([2, 1], {})}),
        ("1,2,3\n4,5,6\n", "", {0: ([1, 2, 3], {}), 1: ([4, 5, 6], {})}),
        (",id,f\n0,9,[1]\n1,8,[2]\n", "", {9: ([1], {}), 8: ([2], {})}),
        ("e2,id,e1\n1,9,2\n", "", {9: ([2, 1], {})}),
        ("movieId,releaseYear,f\n9,1,[2]\n", "", {9: ([2], {"releaseYear": 1})}),
        ("Key,Year,f\n9,1,[2]\n", "--id-column key --keep-case", {9: ([2], {"Year": 1})}),
        ("id,x,y,z\n9,1,2,3\n", "--vector-column y,x", {9: ([2, 1], {"z": 3})}),
        ("id,x,y,z\n9,1,2,3\n", "--vector-column y:z", {9: ([2, 3], {"x": 1})}),
        ("id,a1,a0,b0,b1\n9,1,2,3,4\n", "--vector-column a* --ignore b*", {9: ([2, 1], {})}),
        ("id,x\n9,1\n", "--vector-column x", {9: ([1], {})}),
        ("id,vector\n9,0.5|-0.25|1.0\n", "", {9: ([0.5, -0.25, 1], {})}),
        ("id,f\n9,0.5|-0.25|1.0\n", "", {9: ([0.5, -0.25, 1], {})}),
        ("a,0.5|-0.25|1.0\nb,1|2|3\n", "", {"a": ([0.5, -0.25, 1], {}), "b": ([1, 2, 3], {})}),
        ("id,vector\n9,1 2\n", "", {9: ([1, 2], {})}),
        ('id,t,vector\n#1,"a\n\nb",[1]\n', "", {"#1": ([1], {"t": "a\n\nb"})}),
        ("id;vector\n9;[1, 2]\n8;[3, 4]\n", "", {9: ([1, 2], {}), 8: ([3, 4], {})}),
        ("a,b,c\nid,vector\n9,[1]\n", "--skip-lines 1", {9: ([1], {})}),
    ],
)
def test_finding_the_id_and_the_vector(text, options, rows, sh):
    assert sh.load("a.csv", text, options) == rows


def test_a_quote_in_raw_tsv_is_text(sh):
    assert sh.load("a.tsv", 'id\tt\tvector\n1\t"Weird" Al\t[1]\n') == {1: ([1], {"t": '"Weird" Al'})}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "a.csv: it has no rows"),
        ("a.csv", "id,vector\n", "a.csv: it has no rows"),
        ("a.csv", WIDE + "3,x,1,2\n", "line 4: expected 5 cells as on line 1, got 4"),
        ("a.csv", WIDE + "3,x,y,1,2,3\n", "line 4: expected 5 cells as on line 1, got 6"),
        ("a.csv", WIDE + '3,"x,1,2,3\n4,y,1,2,3\n', "line 4: a quoted cell is not closed"),
        ("a.csv", WIDE + "3,x,1,,3\n", "line 4: column 'v0' is empty"),
        ("a.csv", WIDE + ",x,1,2,3\n", "line 4: the id is empty"),
        ("a.csv", WIDE + "\n3,x,1,nan,3\n", "line 5: vector: value 0 is nan"),
        ("a.csv", WIDE + "3,x,1,1e39,3\n", "line 4: vector: value 0 is 1e+39"),
        ("a.csv", WIDE + "3,x,1,0,0\n", "line 4: vector: a zero vector"),
        ("a.csv", WIDE + "1,x,1,2,3\n", "line 4: id: 1 repeats line 2; --upsert"),
        ("a.csv", WIDE + "Total,,,2.5,-1.125\n", "line 4: this is a row of totals"),
        ("a.csv", LISTS + '3,"x\ny",1,[1]\n', "line 4: expected 2 values as on line 2, got 1"),
        ("a.csv", "id;v0;v1\n1;1,234;2\n", "line 2: '1,234' may have a thousands mark"),
        ("a.csv", "id;v0;v1\n1;1,5;2,5\n2;1.5;2\n", "line 3: column 'v0' is '1.5', not a number with ','"),
        ("a.csv", "9,0.5,1.5\n", "line 1: there is no header, and column 1 may hold ids"),
        ("a.csv", "5,9,3\n6,0,1\n7,4,4\n", "line 1: there is no header, and column 1 may hold ids"),
        ("a.csv", "0,1,2\n3,4,5\n", "line 1: this may be data or a header"),
        ("a.csv", "word,1,2,3,4\na,0.5,0.5,0.5,0.5\n", "line 1: this may be data or a header"),
        ("a.csv", "id,x,y\n1,2,3\n", "--vector-column (such as 'x,y')"),
        ("a.csv", "id,a,b\n1,[2],[3]\n", "could be 'a' or 'b'"),
        ("a.csv", "id,v0,v2\n1,2,3\n", "'v0:v2' are not numbered"),
        ("a.csv", "id,t,T,vector\n1,a,b,[1]\n", "two columns are called 't'"),
        ("a.jsonl", JSONL + '{"id": 3, "vec', "line 3: not JSON"),
        ("a.jsonl", JSONL + '{"id": 3}', "line 3: the row has no 'vector'"),
        ("a.jsonl", JSONL + '{"vector": [1, 2]}', "line 3: the row has no 'id'"),
        ("a.jsonl", '{"vector": [1, 2]}\n' + JSONL, "line 2: this row has an id, and the first had none"),
        ("a.jsonl", JSONL + '{"id": 3.5, "vector": [1, 2]}', "line 3: id: an id is a signed"),
        ("a.jsonl", JSONL + '{"id": 3, "vector": [1, true]}', "line 3: value 1 of the vector is 'True'"),
        ("a.jsonl", JSONL + '{"id": 3, "id": 4}', "line 3: the key 'id' appears twice"),
        ("a.jsonl", '{"vector": [1], "a": 1, "metadata": {"a": 2}}', "line 1: the field 'a' has one value"),
        ("a.jsonl", '{"vector": [1], "a": "\\ud800"}', "line 1: metadata:"),
        pytest.param("a.jsonl", '{"a":' * 100_000, "line 1: the JSON is nested too deeply", id="deep"),
        ("a.jsonl", "3", "line 1: expected an object"),
        ("a.json", '[\n{"vector": [1]},\n{"vector": [1', "line 3: not JSON"),
        ("a.json", "[[1]]\n[[2]]", "more follows the end of the array"),
        ("a.vec", "3 2\na 1 2\nb 3 4\n", "promises 3 words, and it has 2"),
        ("a.txt", "a 1 2\nb 3\n", "line 2: expected a word and 2 numbers, got 1"),
        ("a.txt", "a 1 2\nb 3 4 5\n", "line 2: expected a word and 2 numbers, got 3"),
        ("a.txt", "1.0000e+00 2.0000e+00\n", "--format csv --delimiter space"),
        ("a.dat", "1", "pass --format"),
        pytest.param("a.csv.gz", gzip.compress(WIDE.encode())[:-12], "cannot be read as csv", id="cut gzip"),
    ],
)
def test_a_broken_file_is_refused_by_line(name, text, message, sh):
    assert message in sh.refusal(name, text)
    assert not os.path.exists("refused") or sh.json("info refused") == []


def test_shapes_of_json(sh, monkeypatch):
    nested = '{"_id": "a", "values": [1, 2], "n": null, "metadata": {"b": 1}}\n{"_ID": 2, "Values": "3 4"}'
    assert sh.load("a.jsonl", nested) == {"a": ([1, 2], {"n": None, "b": 1}), 2: ([3, 4], {})}
    assert sh.load("a.jsonl", "[1, 2]\n[3, 4]\n") == sh.load("a.json", "[[1, 2], [3, 4]]")
    tiny_reads(monkeypatch, 7)
    assert sh.load("a.json", json.dumps(OBJECTS, indent=2)) == ROWS


def test_words_may_hold_spaces(sh):
    assert list(sh.load("a.txt", "a 1 2\n. . . 3 4\n\u00a0 5 6\n")) == ["a", ". . .", "\u00a0"]


def test_an_endless_line_is_refused(sh, monkeypatch):
    monkeypatch.setattr("pqdb.formats.streams.MAX_LINE_CHARACTERS", 100)
    assert "line 4: the line is over the limit" in sh.refusal("a.csv", WIDE + "x" * 200)
