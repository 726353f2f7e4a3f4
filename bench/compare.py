"""Time pqdb beside the installed peers, at equal measured recall."""

import argparse
import json
from pathlib import Path

import pqdb
from bench import CPU_INFO, ours, report
from bench.datasets import Dataset
from bench.indexes import describe, locate, log, timed_build
from bench.peers import PEERS
from bench.process import isolated
from bench.race import HEATS, Heat, Race, held_to_avx2

MODES = (*HEATS, "avx2", "threads", "neighbors", "build")


def rebuild_faiss(source: Path, variant: dict) -> dict:
    """Train and add in memory, leaving the cached index as it is."""
    return timed_build(locate("faiss", Dataset(source), variant))


def costs(race: Race, build: dict) -> list[dict]:
    """Build time, disk and memory of pqdb, and of each peer's best index for single queries."""
    data, heat = race.data, Heat()
    timed = "this run" if build else None
    systems = {"pqdb": (build | isolated(ours.footprint, ours.store(data), data.test), timed, "defaults")}
    recall = race.recall(heat)
    for name, sweep in race.sweeps.items():
        index = sweep.shortlist(heat.k, recall, heat.batch)[0].index
        fresh = isolated(rebuild_faiss, data.path, index.variant) if build and name == "faiss" else {}
        timed = "this run" if fresh else "when cached"
        systems[sweep.kind.label] = index.facts | fresh, timed, describe(index.variant)
    return [
        {
            "system": system,
            "build s": facts.get("seconds"),
            "CPU s": facts.get("cpu_seconds"),
            "timed": timed,
            "disk MB": facts["disk"] / 1e6,
            "disk / raw": facts["disk"] / (4 * data.count * data.dim),
            "resident MB": facts["resident"] / 1e6,
            "private MB": facts["private"] / 1e6,
            "index": index,
        }
        for system, (facts, timed, index) in systems.items()
    ]


def measure(source: str, args: argparse.Namespace, build: dict) -> dict:
    data = Dataset(source)
    results = {"speed": [], "threads": [], "neighbors": [], "costs": []}
    ours.read_through(ours.store(data))
    with pqdb.open(ours.store(data), readonly=True) as db:
        race = Race(data, db[ours.NAME], args.peers, args.rounds, args.retime)
        for heat in (heat for mode in args.modes for heat in HEATS.get(mode, ())):
            log(f"{data.name}: {heat}")
            results["speed"] += race.run(heat)
        if "threads" in args.modes:
            results["threads"] = [race.threads()]
        if "neighbors" in args.modes and "faiss" in race.sweeps:
            results["neighbors"] = [race.neighbors()]
        if "build" in args.modes:
            results["costs"] = costs(race, build)
    return results


def summary(results: dict[str, dict]) -> list[dict]:
    """A row for each heat and set, with a column for each system."""
    rows = {}
    for name, result in results.items():
        for entry in result["speed"]:
            row = rows.setdefault((entry["heat"], name), {"heat": entry["heat"], "set": name})
            recall = row.setdefault("recall", entry["recall"])
            notes = [] if entry["system"] == "pqdb" else [f"{entry['ratio']:.2f}x"]
            notes += [f"at {entry['recall']:.3f}"] * (abs(entry["recall"] - recall) > 0.001)
            row[entry["system"]] = f"{entry['qps']:,.0f}" + (f" ({' '.join(notes)})" if notes else "")
    heats = [heat for heat, _ in rows]
    return sorted(rows.values(), key=lambda row: heats.index(row["heat"]))


def publish(results: dict[str, dict], args: argparse.Namespace) -> None:
    def stacked(key: str) -> list[dict]:
        return [{"set": name, **row} for name, result in results.items() for row in result[key]]

    packages = dict.fromkeys(["pqdb", *(PEERS[name].package for name in args.peers)])
    context = f"{report.hardware()}. {', '.join(f'{name} {report.version(name)}' for name in packages)}."
    print(f"{context}\n")
    tables = [
        report.table("Every setting (ratio: pqdb's speed over the system's)", stacked("speed")),
        report.table("Queries a second on one thread (pqdb's speed over the peer's)", summary(results)),
        report.table("Queries a second in batches on two threads", stacked("threads")),
        report.table("Rows a second of `neighbors` on two threads", stacked("neighbors")),
        report.table("Building on two threads, disk, and memory added by searching", stacked("costs")),
    ]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "compare.md").write_text("\n".join([f"{context}\n", *filter(None, tables)]))
    (args.out / "compare.json").write_text(json.dumps({"context": context, "sets": results}, indent=1))
    for name, result in results.items() if "curve" in args.modes else ():
        lines = {}
        for row in result["speed"]:
            if row["heat"].startswith("single, k=10,") and "AVX2" not in row["heat"]:
                lines.setdefault(row["system"], []).append((row["recall"], row["qps"]))
        title = f"{name}: one query a call"
        report.plot(args.out / f"speed-{name}.png", title, "recall@10", "queries a second", lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets",
        nargs="*",
        default=["passages", "wallpapers", "wordnet", "fashion"],
        help="names or HDF5 paths",
    )
    parser.add_argument("--peers", type=report.names(PEERS), default=list(PEERS), help=",".join(PEERS))
    parser.add_argument("--modes", type=report.names(MODES), default=list(MODES), help=",".join(MODES))
    parser.add_argument("--reuse", action="store_true", help="search the pqdb store of an earlier run")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds, of which the best counts")
    parser.add_argument("--retime", action="store_true", help="correct a sweep made on a busy machine")
    report.add_out(parser)
    args = parser.parse_args()
    if missing := [name for name in args.peers if not PEERS[name].installed()]:
        log(f"not installed, so left out: {', '.join(missing)}")
        args.peers = [name for name in args.peers if name not in missing]
    results = {}
    for data in map(Dataset, args.sets):
        build = {} if args.reuse and ours.store(data).exists() else isolated(ours.build, data.path)
        results[data.source] = isolated(measure, data.source, args, build)
        if "avx2" in args.modes and " avx2" in CPU_INFO:
            log(f"{data.name}: held to AVX2")
            rows = isolated(held_to_avx2, data.source, args.peers, args.rounds, env={"BENCH_AVX2": "1"})
            results[data.source]["speed"] += rows
    publish(results, args)


if __name__ == "__main__":
    main()
