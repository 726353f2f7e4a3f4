"""A collection's figures in words, for the terminal and the report alike."""

import pqdb


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compression(info: pqdb.Info) -> float:
    """How many times smaller a code is than a float32 vector."""
    return 4 * info.dim / (info.code_bytes or 4 * info.dim)


def facts(info: pqdb.Info) -> dict[str, str]:
    lines = {
        "name": info.name,
        "rows": f"{info.count:,}",
        "dimensions": str(info.dim),
        "metric": info.metric,
        "keeps": "codes only; distances are estimates" if info.keep == "codes" else f"{info.keep} vectors",
        "index": "none; search is exact",
    }
    if info.trained:
        lines |= {
            "index": f"{counted(info.nlist or 0, 'cell')}, {info.subspaces} subspaces of {info.bits} bits",
            "code": f"{info.code_bytes} bytes a row, {compression(info):.3g} times smaller than float32",
            "rate": f"{info.rate:.3g} bits a dimension",
            "distortion": f"{info.distortion:.4g}",
        }
    return lines | {
        "recall@10": f"{info.recall:.3f} (target {info.target_recall:g})",
        "trainings": f"{info.trainings} (automatic training is {'on' if info.auto_train else 'off'})",
        "disk": f"{size_text(info.disk_bytes)} for the whole database",
        "simd": info.simd,
    }
