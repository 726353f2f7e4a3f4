"""Command-line parts, Markdown tables and plots."""

import argparse
import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from bench import CPU_INFO
from bench.peers import CACHE


def names(known: Iterable[str]):
    """An argparse type: some of the known names, separated by commas."""

    def parse(text: str) -> list[str]:
        chosen = [name for name in text.split(",") if name]
        if unknown := set(chosen).difference(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        return chosen

    return parse


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=CACHE / "out", help="folder for JSON and plots")


def run_parts(description: str, *parts) -> None:
    """A command that runs the named parts, or all. A part takes the arguments and yields table rows."""
    known = {part.__name__: part for part in parts}
    listing = "\n".join(f"  {name:14}{part.__doc__}" for name, part in known.items())
    parser = argparse.ArgumentParser(
        description=description, epilog=f"parts:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", type=names(known), metavar="PART")
    parser.add_argument("--sets", type=lambda text: text.split(","), help="names or paths, with commas")
    add_out(parser)
    args = parser.parse_args()
    print(f"{hardware()}\n")
    for name in [name for group in args.parts for name in group] or known:
        table(known[name].__doc__, list(known[name](args)))


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", CPU_INFO)
    features = [name for name in ("avx2", "avx512bw", "avx512vbmi", "asimd") if f" {name}" in CPU_INFO]
    cpu = model[1] if model else platform.machine()
    return f"{cpu} ({', '.join(features)}), {os.cpu_count()} cores, Python {platform.python_version()}"


def version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def cell(value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if value > 1 else 3}f}"
    return "" if value is None else str(value)


def table(title: str, rows: list[dict]) -> str:
    """Print and return a Markdown table whose columns are the rows' keys."""
    if not rows:
        return ""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([cell(row.get(key)) for key in columns] for row in rows)]
    text = f"### {title.rstrip('.')}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(text, flush=True)
    return text


def plot(path: Path, title: str, x: str, y: str, lines: dict[str, list], log: str = "y") -> None:
    """One line of (x, y) points for each name. `log` names the logarithmic axis."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        style = {"color": "black", "linewidth": 2.5} if name == "pqdb" else {}
        axes.plot(*zip(*sorted(points), strict=True), marker="o", markersize=4, label=name, **style)
    axes.set(title=title, xlabel=x, ylabel=y, **{f"{log}scale": "log"})
    axis = getattr(axes, f"{log}axis")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:,.0f}")
    axis.set_minor_formatter("")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
