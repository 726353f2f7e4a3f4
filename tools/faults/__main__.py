import json
import tempfile
from pathlib import Path
from typing import Any

import click

from tools.faults import churn, compression, copies, crowd, damage, kills, migration, power, upkeep

_RUNS: dict[str, Any] = {
    "kills": kills,
    "upkeep": upkeep,
    "compression": compression,
    "copies": copies,
    "power": power,
    "crowd": crowd,
    "damage": damage,
    "churn": churn,
    "migration": migration,
}


@click.command()
@click.argument("runs", nargs=-1, type=click.Choice(list(_RUNS)))
@click.option("--seed", default=0, show_default=True)
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="On the file system to test.")
def main(runs: tuple[str, ...], seed: int, folder: str | None) -> None:
    """Make the given fault runs, or all, at full size. Any fault ends in an error."""
    for name in runs or _RUNS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            click.echo(json.dumps({name: _RUNS[name].run(Path(scratch), seed=seed)}, indent=2))


main()
