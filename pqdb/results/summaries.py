"""A collection's figures in words, for `print`, notebooks, the command line and the report alike."""

from collections.abc import Mapping
from typing import Any

from pqdb.results import display
from pqdb.values.forms import FORMS

Info = Any  # `results.Info`, which prints itself through this module


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _kept(info: Info) -> str:
    if info.metric == "hamming":
        return "packed bits"
    if not FORMS[info.keep].has_vectors:
        return "codes only; distances are estimates"
    if info.keep == "compressed":
        return f"compressed vectors (compress={info.compress:g})"
    return f"{info.keep} vectors" + (f" for now (compress={info.compress:g})" if info.compress else "")


def _of_space(info: Info) -> dict[str, str]:
    lines = {
        "dimensions": str(info.dim),
        "metric": info.metric,
        "keeps": _kept(info),
        "index": "none; search is exact",
    }
    loss = {"ceiling": f"{info.ceiling:.3f}, the recall@10 of an exact search"} if info.ceiling < 1 else {}
    if info.model:
        lines = {"model": info.model} | lines
    if info.multi:
        lines = {"vectors": f"{info.vectors:,}, many a row (MaxSim)"} | lines
    if info.trained:
        lines |= {
            "index": f"{counted(info.nlist or 0, 'cell')}, {info.subspaces} subspaces of {info.bits} bits",
            "code": f"{info.code_bytes} bytes a {'vector' if info.multi else 'row'}",
            "rate": f"{info.rate:.3g} bits a dimension",
            "distortion": f"{info.distortion:.4g}",
        }
    return lines | {
        "recall@10": f"{info.recall:.3f} (target {info.target_recall:g})",
        **loss,
        "trainings": f"{info.trainings} (automatic training is {'on' if info.auto_train else 'off'})",
    }


def facts(info: Info) -> dict[str, str]:
    """Users' names are as they gave them, for the caller to escape."""
    lines = {"name": info.name, "rows": f"{info.count:,}"}
    if info.dim is not None and info.spaces.keys() <= {"default"}:
        lines |= _of_space(info)
    else:
        for name, space in info.spaces.items():
            own = {"rows": f"{space.count:,}"} | _of_space(space)
            lines |= {f"{name}: {label}": text for label, text in own.items()}
    if info.text:
        fields = (
            name if weight == 1 else f"{name} (weight {weight:g})" for name, weight in info.text.items()
        )
        lines |= {"text": ", ".join(fields), "language": info.language or "none"}
    if info.expires:
        lines["expires"] = f"at the time in {info.expires}"
    return lines | {"disk": f"{size_text(info.disk_bytes)} for the whole database", "simd": info.simd}


def as_text(title: str, lines: Mapping[str, str]) -> str:
    pairs = [(display.printable(label), display.printable(text)) for label, text in lines.items()]
    width = max(len(label) for label, _ in pairs)
    return title + "".join(f"\n  {label:{width}}  {text}" for label, text in pairs)


def as_html(title: str, lines: Mapping[str, str]) -> str:
    return display.table([{"": label, "value": text} for label, text in lines.items()], title)


def outline(rows: int, spaces: Mapping[str, Any], text_fields: list[str]) -> str:
    """In one line. A space is a `Shape`."""
    parts = [
        ("" if name == "default" else f"{name!r} of ")
        + f"{counted(space.given_dim, 'dimension')} ({space.metric}{', multi' if space.multi else ''})"
        for name, space in spaces.items()
    ]
    parts += [f"text in {', '.join(map(repr, text_fields))}"] if text_fields else []
    return ", ".join([counted(rows, "row"), *parts])


KIND_COLUMNS = ["kind of query", "mean", "5th percentile", "lowest", "queries"]


def kind_rows(found: Any) -> list[list[str]]:
    return [
        [name, f"{each.recall:.3f}", f"{each.recall_p5:.2f}", f"{each.recall_min:.2f}", f"{each.queries:,}"]
        for name, each in found.kinds.items()
    ]
