import pytest

from tests.textin.conftest import cited, write

MARKDOWN = """\
---
tags: shop
---
# Shop

## The *Returns* desk

Refunds take five days.

```sh
# not a heading
```

Shipping
--------
We ship on Mondays, café.
"""
PAGE = """\
<!DOCTYPE html>
<html><head><meta charset="windows-1252"><title>The shop</title>
<style>p {}</style></head>
<body><nav>Home
Away</nav><!-- a
note --><p>Welcome
<h2>Returns<a class="headerlink">#</a></h2>
<p>Refunds take <b>five</b>
days &amp; a café.<p hidden>secret</p><script>code()</script>
<pre>a
  b</pre><table><tr><td>x</td><td>y</td></tr></table>
"""


@pytest.fixture
def read(notes, folder):
    def read(name, content):
        write(folder, {name: content})
        assert notes.ingest(folder).skipped == {}
        return [each[1:] for each in cited(notes)]

    return read


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_markdown(read, encoding, ending):
    assert read("a.MD", MARKDOWN.replace("\n", ending).encode(encoding)) == [
        (1, "", "---\ntags: shop\n---"),
        (4, "The Returns desk", MARKDOWN[MARKDOWN.index("# Shop") : MARKDOWN.index("\n\nShipping")]),
        (14, "Shipping", "Shipping\n--------\nWe ship on Mondays, café."),
    ]


def test_restructured_text(read):
    found = read("a.rst", "=====\n Top\n=====\n\none\n\n-----\n\ntwo\n\nNext\n~~~~\nthree\n")
    assert [each[:2] for each in found] == [(1, "Top"), (11, "Next")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_html(read, ending):
    assert read("a.html", PAGE.replace("\n", ending).encode("cp1252")) == [
        (6, "The shop", "Welcome"),
        (7, "Returns", "Returns\n\nRefunds take five days & a café.\n\na\n  b\n\nx y"),
    ]


def test_a_huge_heading_is_kept_in_the_text(read):
    found = read("a.md", "# " + "word " * 400)
    assert {len(heading) for _, heading, _ in found} == {200}
    assert sum(text.count("word") for *_, text in found) == 400


def test_only_the_main_part_of_a_page_however_deep(read):
    assert read("a.htm", "<div>menu</div>\n<main>" + "<span>" * 3000 + "deep") == [(2, "", "deep")]


def test_pdf(read, notes):
    objects = [
        "<</Type/Catalog/Pages 2 0 R/Outlines 7 0 R>>",
        "<</Type/Pages/Kids[3 0 R 4 0 R]/Count 2/MediaBox[0 0 300 300]"
        "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        *(f"<</Type/Page/Parent 2 0 R/Contents {number} 0 R>>" for number in (5, 6)),
        *(
            f"<</Length {len(text) + 27}>>stream\nBT /F 12 Tf 20 200 Td {text}Tj ET\nendstream"
            for text in ("(Cover)", "(Refunds)Tj 0 -14 Td(take days)")
        ),
        "<</First 8 0 R/Last 8 0 R>>",
        "<</Title(Returns)/Parent 7 0 R/Dest[4 0 R/Fit]>>",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    found = read("a.pdf", f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF")
    assert found == [(1, "", "Cover"), (1, "Returns", "Refunds\ntake days")]
    assert notes.search("refunds")[0].metadata["page"] == 2


def test_code_is_cut_between_functions(read):
    functions = [
        f"def f{n}():\n" + "\n\n".join([f"    call_number_{n}()\n" * 9 + "    pass"] * 3) for n in range(4)
    ]
    assert [text for *_, text in read("a.py", "\n\n\n".join(functions))] == functions


@pytest.mark.parametrize("text", ["字" * 2500, "A short sentence. " * 2000, "word " * 900])
def test_a_long_line_loses_nothing(read, text):
    found = [passage for *_, passage in read("a.txt", text)]
    assert max(map(len, found)) <= 1000
    assert sorted("".join(found).replace(" ", "")) == sorted(text.replace(" ", ""))
