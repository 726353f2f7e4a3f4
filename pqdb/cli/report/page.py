"""The report's page: what it says about the findings, and how it looks."""

import datetime
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import pqdb
from pqdb.cli.report import charts
from pqdb.cli.report.charts import escape
from pqdb.cli.report.gather import Findings, Map, Report
from pqdb.results.summaries import KIND_COLUMNS, counted, facts, kind_rows, size_text
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.forms import FORMS

_COLOURS = ("#2f74c9", "#e0731d", "#1f9e78", "#c9508f", "#8265d0", "#c2a010", "#3bb3d1", "#9a5b3c")
_STYLE = """
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1b2230; --soft: #5a6475;
  --rule: #e1e4ea }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151b; --card: #1b2029; --ink: #e7eaf0; --soft: #9aa4b5; --rule: #2e3542 } }
* { box-sizing: border-box }
body { margin: 0 auto; max-width: 1120px; padding: 32px 20px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 30px } h2 { margin: 0; font-size: 17px } body > h2 { margin-top: 32px }
p { margin: 4px 0 12px; color: var(--soft) }
.tiles, main { display: grid; gap: 16px; margin-top: 16px }
.tiles { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)) }
main { grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
section, .tiles div, .notes { background: var(--card); border: 1px solid var(--rule); border-radius: 10px;
  padding: 16px 20px; break-inside: avoid }
.tiles div { color: var(--soft) } .tiles b { display: block; font-size: 25px; color: var(--ink) }
code { font-size: 13px; white-space: nowrap; color: var(--ink) }
.wide { grid-column: 1 / -1 }
.notes { margin: 16px 0 0; padding-left: 36px; border-left: 4px solid #e0731d }
svg { display: block; width: 100% } svg text { font-size: 12px; fill: var(--soft) }
.grid { stroke: var(--rule) } .line { fill: none; stroke: #2f74c9; stroke-width: 2 }
.points circle { opacity: .75 } .points circle:hover { opacity: 1; stroke: var(--ink); stroke-width: 2 }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 8px; text-align: right; border-top: 1px solid var(--rule); white-space: nowrap }
th { border: 0; color: var(--soft); font-weight: 500 }
.kinds td:first-child, .kinds th { white-space: normal; overflow-wrap: normal }
td:first-child, th:first-child, .facts td { text-align: left; padding-left: 0 }
.facts td:first-child { color: var(--soft) } .facts td:last-child { white-space: normal }
.scroll { overflow-x: auto } .bar { width: 30% } .bar i { display: block; height: 10px; border-radius: 3px }
.legend span { margin-right: 16px; display: inline-block }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 5px }
.other { fill: #9aa4b5; background: #9aa4b5 }
""" + "".join(f".c{n} {{ fill: {colour}; background: {colour} }}\n" for n, colour in enumerate(_COLOURS))
_FREE = "free and overhead"
_TITLE_END = ": pqdb report</title>"
_BYTES_BEFORE_TITLE_END = 4096  # at most
_NOTABLE_FREE_SHARE, _NOTABLE_FREE_BYTES = 1 / 3, 10e6
_NOTABLE_SHORTFALL = 0.02  # of recall
_SHOWN_TRAININGS = 10


def is_report(path: str) -> bool:
    """Whether `render` wrote that file."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _TITLE_END.encode() in file.read(_BYTES_BEFORE_TITLE_END)


def _has_named_spaces(report: Report) -> bool:
    return report.info.spaces.keys() != {DEFAULT_SPACE}


def notes(report: Report) -> list[str]:
    """What an operator should know or do."""
    said = []
    if report.info.count:
        for found in report.spaces:
            prefix = f"{found.info.name}: " if _has_named_spaces(report) else ""
            said += [prefix + note for note in _space_notes(found)]
    else:
        said.append("The collection is empty.")
    free = report.disk.get(_FREE, 0)
    if free > max(_NOTABLE_FREE_SHARE * report.info.disk_bytes, _NOTABLE_FREE_BYTES):
        said.append(
            f"{size_text(free)} of the file is unused. Writes reuse it, or `pqdb compact` gives it back."
        )
    return said


def _space_notes(found: Findings) -> list[str]:
    info, said = found.info, []
    if not info.count:
        said.append("No row has a vector in it.")
    elif not info.trained:
        when = "It trains itself once it is large enough" if info.auto_train else "Automatic training is off"
        said.append(
            f"There is no index, so every search is exact. {when}; `pqdb train` builds one from 256 rows on."
        )
    if FORMS[info.keep].is_dropped:
        said.append(
            "The vectors were dropped. Distances are estimates, the map shows decoded codes, and recall "
            "is the last one measured, since there is nothing left to measure it against."
        )
    if info.keep == "compressed":
        said.append(
            f"The vectors are compressed. Against the rows as they were given, recall is about "
            f"{info.recall:.3f}, and can be at most {info.ceiling:.3f}. The other figures on this page "
            "compare with an exact search of the stored rows."
        )
    own = found.curve.get(info.target_recall)
    if own is not None and own.recall < info.target_recall - _NOTABLE_SHORTFALL:
        said.append(
            f"Recall is {own.recall:.3f}, short of its target. `pqdb train` fits the index to today's rows."
        )
    return said


def _prose(text: str) -> str:
    return re.sub(r"`(pqdb [-a-z ]+)`", r"<code>\1</code>", escape(text))


def _section(title: str, about: str, *content: str, wide: bool = False) -> str:
    style = ' class="wide"' if wide else ""
    return f"<section{style}><h2>{escape(title)}</h2><p>{_prose(about)}</p>{''.join(content)}</section>"


def _cells(tag: str, texts: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], style: str = "") -> str:
    lines = [_cells("th", header)] if header else []
    lines += [_cells("td", row) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="scroll"><table class="{style}">{body}</table></div>'


def _legend(entries: Iterable[tuple[str, str]]) -> str:
    spans = (f'<span><i class="{style}"></i>{escape(text)}</span>' for style, text in entries)
    return f'<p class="legend">{"".join(spans)}</p>'


def _space_tiles(found: Findings) -> list[tuple[str, str]]:
    info, own = found.info, found.curve.get(found.info.target_recall)
    tiles = [(f"{info.count:,}", f"rows, {info.dim}-D, {info.metric}")]
    if own is not None:
        kind = "measured" if info.ceiling == 1 else "among the stored rows"
        tiles += [(f"{own.recall:.3f}", f"recall@10, {kind}"), (f"{own.latency_ms:.2g} ms", "a query")]
    elif info.count:
        tiles.append(
            (f"{info.recall:.3f}", "recall@10, last measured") if info.trained else ("exact", "search")
        )
    if info.ceiling < 1:
        tiles.append((f"{info.ceiling:.3f}", "ceiling of recall@10"))
    return tiles


def _tiles(tiles: Iterable[tuple[str, str]]) -> str:
    boxes = "".join(f"<div><b>{escape(figure)}</b>{escape(label)}</div>" for figure, label in tiles)
    return f'<div class="tiles">{boxes}</div>'


def _recall(found: Findings) -> Iterator[str]:
    own = found.info.target_recall
    points = [
        (each.latency_ms, each.recall, f"target {goal:g}", goal == own) for goal, each in found.curve.items()
    ]
    about = f"{found.curve[own].queries:,} stored rows as queries, each left out."
    legend = _legend([("c1", f"this collection's target, {own:g}"), ("c0", "other targets")])
    yield _section("Recall against latency", about, charts.trade_off(points), legend)
    rows = [
        [
            f"{goal:g} (in use)" if goal == own else f"{goal:g}",
            f"{each.recall:.3f}",
            f"{each.recall_p5:.2f}",
            f"{each.latency_ms:.3f}",
        ]
        for goal, each in found.curve.items()
    ]
    about = (
        "Recall@10 is the share of the ten truly nearest rows that a search finds. One query in twenty gets "
        "the 5th percentile or less. Latency is that of the machine that wrote this page. "
        "`pqdb configure --recall` sets the target."
    )
    yield _section("What each target gives", about, _table(["target", "mean", "5th percentile", "ms"], rows))
    if rows := kind_rows(found.curve[own]):
        about = f"At the target of {own:g}, for parts of those queries and harder ones made of them."
        yield _section("Recall by kind of query", about, _table(KIND_COLUMNS, rows, "kinds"))


def _lloyd(health: pqdb.Health) -> Iterator[str]:
    for key, title, about in (
        ("cell_distortions", "cells", "Mean squared distance from a held-out row to the centre of its cell"),
        (
            "code_distortions",
            "codebooks",
            "Mean squared error of coding what the cell leaves, at unit length",
        ),
    ):
        if values := next((each[key] for each in reversed(health.trainings) if each.get(key)), None):
            fall = 1 - values[-1] / values[0] if values[0] else 0
            about += f". It fell by {fall:.0%} in {counted(len(values), 'iteration')}."
            yield _section(f"Lloyd's distortion: {title}", about, charts.descent(values, "distortion"))


def _balance(health: pqdb.Health) -> Iterator[str]:
    sizes, use = health.cell_sizes, health.codeword_use
    about = (
        f"{counted(len(sizes), 'cell')}, {np.count_nonzero(sizes == 0):,} of them empty. The median holds "
        f"{np.median(sizes):,.0f} codes and the largest {sizes.max():,}. Even cells give even latency."
    )
    yield _section("Cell sizes", about, charts.histogram(sizes))
    shares = use / np.maximum(use.sum(axis=1, keepdims=True), 1)
    entropy = abs(float((shares * np.log2(np.where(use, shares, 1))).sum(axis=1).mean()))
    about = (
        f"{np.count_nonzero(use):,} of {use.size:,} codewords are in use, and a subspace's code carries "
        f"{entropy:.2f} of its {np.log2(use.shape[1]):.0f} bits. Faint is even."
    )
    legend = _legend([("c1", "4 times an even share"), ("c0", "a quarter or less")])
    yield _section("Codeword use", about, charts.heat(use), legend)


def _map(map: Map) -> str:
    common = Counter(filter(None, map.groups)).most_common()
    styles: dict[str | None, str] = {group: f"c{place}" for place, (group, _) in enumerate(common)}
    legend = [(style, str(group)) for group, style in styles.items()]
    if common and None in map.groups:
        legend.append(("other", "other"))
    about = (
        f"{counted(len(map.points), 'row')} on their two principal axes, which hold {map.explained:.0%} of "
        f"their variance{f', coloured by {map.field}' if common else ''}. Hover for ids."
    )
    dots = charts.scatter(
        map.points, [styles.get(each, "other" if common else "c0") for each in map.groups], map.labels
    )
    return _section("Map of a sample", about, _legend(legend) if legend else "", dots, wide=True)


def _disk(report: Report) -> str:
    parts = sorted(((size, name) for name, size in report.disk.items() if size), reverse=True)
    total = sum(size for size, _ in parts)
    rows = (
        f'<tr>{_cells("td", [name, size_text(size), f"{size / total:.0%}"])}<td class="bar">'
        f'<i class="{"other" if name in (_FREE, "other collections") else "c0"}" '
        f'style="width:{max(100 * size / parts[0][0], 1):.1f}%"></i></td></tr>'
        for size, name in parts
    )
    about = f"The database's file takes {size_text(total)}. Blue is this collection."
    return _section("Disk space", about, f'<div class="scroll"><table>{"".join(rows)}</table></div>')


def _moment(seconds: float | None = None) -> str:
    moment = (
        datetime.datetime.now(datetime.UTC)
        if seconds is None
        else datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    )
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _trainings(health: pqdb.Health) -> str:
    rows = [
        [
            _moment(each["finished"]) if "finished" in each else "vectors dropped",
            *(f"{each[key]:,}" for key in ("rows", "nlist", "code_bytes")),
            f"{each['distortion']:.4g}",
            f"{each['seconds']:.1f}" if "seconds" in each else "",
        ]
        for each in reversed(health.trainings[-_SHOWN_TRAININGS:])
    ]
    header = ["finished", "rows", "cells", "code bytes", "distortion", "seconds"]
    about = "Newest first. Distortion is the mean squared distance from a row to its decoded code."
    return _section("Trainings", about, _table(header, rows), wide=True)


def _space_sections(found: Findings, *more: str) -> list[str]:
    sections: list[str] = []
    if found.curve:
        sections += _recall(found)
    if found.map:
        sections.append(_map(found.map))
    if found.info.trained and found.health.cell_sizes.size:
        sections += [*_lloyd(found.health), *_balance(found.health)]
    sections += more
    if found.health.trainings:
        sections.append(_trainings(found.health))
    return sections


def _size_tiles(report: Report) -> list[tuple[str, str]]:
    """All that is stored for the vectors, against plain floats."""
    spaces, parts = (
        report.info.spaces.values(),
        ("vectors", "codes", "codebooks and calibration", "ivfpq index"),
    )
    floats, stored = sum(4 * own.dim * own.count for own in spaces), sum(report.disk.get(p, 0) for p in parts)
    if (
        not report.disk["vectors"] + report.disk["codes"]
        or not floats
        or any(own.metric == "hamming" for own in spaces)
    ):
        return []
    factor, words = (floats / stored, "smaller than") if stored < floats else (stored / floats, "as large as")
    return [(f"{factor:.3g}\N{MULTIPLICATION SIGN}", f"{words} float32, with the index")]


def render(report: Report) -> str:
    """Named spaces each get a part of their own, below the collection's."""
    info, tiles, below = report.info, [(f"{report.info.count:,}", "rows")], ""
    sections = [
        _disk(report),
        _section("Settings", "As `pqdb info` prints them.", _table([], facts(info).items(), "facts")),
    ]
    for found in report.spaces:
        if _has_named_spaces(report):
            below += f"<h2>Space {escape(found.info.name)}</h2>{_tiles(_space_tiles(found))}"
            below += f"<main>{''.join(_space_sections(found))}</main>"
        else:
            tiles, sections = _space_tiles(found), _space_sections(found, *sections)
    if info.text:
        tiles.append((size_text(report.disk.get("text index", 0)), f"text index of {', '.join(info.text)}"))
    tiles += _size_tiles(report)
    tiles.append((size_text(info.disk_bytes), "database on disk"))
    said = "".join(f"<li>{_prose(note)}</li>" for note in notes(report))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(info.name)}{_TITLE_END}
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(info.name)}</h1>
<p>Collection health, written by pqdb {pqdb.__version__} at {_moment()}</p>
{_tiles(tiles)}
{f'<ul class="notes">{said}</ul>' if said else ""}
<main>{"".join(sections)}</main>{below}
</body>
</html>
"""
