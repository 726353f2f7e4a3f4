"""Choosing an index's shape, where the user left it open, from the data's size and spectrum.

Rate-distortion theory says how many bits the residuals need; a model of the bytes that a query reads
says whether rotating them first pays for itself.
"""

from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.structs import BLOCK_EXTRA_LINES
from pqdb.indexes.ivfpq.nodes import CODE_BYTES_IN_A_LINE, LINE
from pqdb.indexes.ivfpq.search.costs import usual_scan
from pqdb.indexes.ivfpq.state import Settings
from pqdb.indexes.ivfpq.training import budget
from pqdb.indexes.ivfpq.training.policy import SAMPLES_A_CODEWORD
from pqdb.quantize.linear import Nearest
from pqdb.quantize.rotation import principal_axes

MOST_SAMPLE_BYTES = 256 << 20
_MOST_ROTATED_DIM = 2048  # finding axes takes time as the cube of this
_MOST_CELLS = 12_288
_MANY_ROWS = 500_000  # from which rows with long codes are likely to get a graph
_ERROR_SHARE = 0.26  # of a residual's energy, that its code may miss; re-ranking absorbs it
_LEFT_OUT_SHARE = 0.9  # of that error, which may come from axes that are left out
_EFFICIENCY = 0.8  # of a small codebook's bits, against the theoretical limit
_AXES_A_BYTE = 8  # the most that a code which was cut to fit a budget describes
_CACHED_BYTE = 0.35  # the cost of a byte that every query reads, against one of a scanned code


class Shape(NamedTuple):
    cells: int
    subspaces: int
    bits: int
    axes: np.ndarray | None  # (dim, width): the principal axes to keep, if the data is to be rotated
    spills: bool


def most_cells(settings: Settings, rows: int) -> int:
    return settings.nlist or _round_cells(6 * rows**0.5, settings, rows)


def _round_cells(wanted: float, settings: Settings, rows: int) -> int:
    in_memory = MOST_SAMPLE_BYTES // (4 * settings.dim * 20)
    cells = max(1, int(min(wanted, rows // (SAMPLES_A_CODEWORD + 1), _MOST_CELLS, in_memory)))
    return cells - cells % 64 if cells > 64 else cells


def _affordable(subspaces: int, bits: int, most_bytes: float) -> int:
    return subspaces if subspaces * bits <= 8 * most_bytes else int(most_bytes) * 8 // bits


def _water_filling(energies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For falling levels of error a dimension: the level, the share of energy missed, and the bits needed."""
    levels = np.geomspace(1, 1e-5, 120)[:, None] * energies.max()
    bits = np.log2(np.maximum(energies / levels, 1)).sum(axis=1) / 2 / _EFFICIENCY
    return levels[:, 0], np.minimum(energies, levels).sum(axis=1) / energies.sum(), bits


def choose(points: np.ndarray, settings: Settings, rows: int) -> Shape:
    """`points` are a few thousand centred rows."""
    dim, bits, half = settings.dim, settings.bits or 4, len(points) // 2
    depth = 1 if dim <= 8 else 2 if dim <= 96 else 3 if dim <= 512 else 4
    subspaces, axes = settings.subspaces or max(1, -(-dim * 4 // (depth * bits))), None
    subspaces = settings.subspaces or _affordable(subspaces, bits, budget.most_code_bytes(settings, rows, 0))
    scanned = rows if settings.nlist == 1 else min(rows, usual_scan(rows))

    def cost(subspaces: int, width: int, is_rotated: bool) -> float:
        cached = most_cells(settings, rows) * width + 2 * dim * width * is_rotated + (4 << bits) * width
        return _CACHED_BYTE * cached + scanned * (subspaces * bits / 8 + BLOCK_EXTRA_LINES)

    if 8 < dim <= _MOST_ROTATED_DIM and len(points) >= 2 * dim:
        energies, all_axes = principal_axes(points)
        # Gaps to the nearest of other rows stand in for the residuals, which need the cells first.
        others = points[: min(half, most_cells(settings, rows))]
        gaps = points[half:] - (others[Nearest(others, rough=True)(points[half:])] if len(others) > 1 else 0)
        local = (
            np.minimum(np.square(gaps @ all_axes).mean(axis=0) / (1 + (len(others) > 1)) * 1.3, energies)
            + 1e-20
        )
        levels, missed, needed = _water_filling(local)
        if settings.subspaces:
            level = min(int(needed.searchsorted(subspaces * bits)), len(levels) - 1)
        else:
            level = int((-missed).searchsorted(-_ERROR_SHARE))
        fewer = settings.subspaces or max(64 // bits, 2 * round(needed[level] / bits / 2))
        if not settings.subspaces and rows >= _MANY_ROWS and LINE // 2 < fewer * bits // 8 <= LINE:
            # A walk of the graph reads a row's whole cache line, so the code may as well fill it.
            fewer = CODE_BYTES_IN_A_LINE * 8 // bits
            level = min(int(needed.searchsorted(fewer * bits)), len(levels) - 1)
        most_bytes = budget.most_code_bytes(settings, rows, min(dim, _AXES_A_BYTE * fewer * bits // 8))
        is_cut = not settings.subspaces and fewer * bits > 8 * most_bytes
        if is_cut:
            fewer = _affordable(
                fewer, bits, budget.most_code_bytes(settings, rows, min(dim, int(_AXES_A_BYTE * most_bytes)))
            )
            level = min(int(needed.searchsorted(fewer * bits)), len(levels) - 1)
        left_out = np.append(energies[::-1].cumsum()[::-1], 0)
        width = max(fewer, int(np.argmax(left_out <= _LEFT_OUT_SHARE * missed[level] * local.sum())))
        width = min(width, max(fewer, _AXES_A_BYTE * fewer * bits // 8)) if is_cut else width
        width = min(dim, width + -width % 32)
        if (
            cost(min(fewer, width), width, True) < cost(subspaces, dim, False)
            or settings.subspaces
            or is_cut
            or dim <= 128
        ):
            subspaces, axes = min(fewer, width), np.ascontiguousarray(all_axes[:, :width])
    code_bytes, width = -(-subspaces * bits // 8), dim if axes is None else axes.shape[1]
    entry_bytes, may_walk = code_bytes + BLOCK_EXTRA_LINES, rows >= _MANY_ROWS and code_bytes > LINE // 2
    # A second cell a row shortens the scan, for more disk and a few more rows to re-rank.
    spills = settings.nlist != 1 and 2.3 * entry_bytes < dim and scanned * entry_bytes > 32 * 4 * dim
    if may_walk and budget.has_room_for_a_graph(settings, rows, code_bytes, copies=1):  # which gains far more
        spills = spills and budget.has_room_for_a_graph(settings, rows, code_bytes, copies=2)
    else:
        spills = spills and code_bytes < budget.most_code_bytes(settings, rows, width, copies=2)
    # A walk scans few cells but must rank them all, so it is quicker with half as many.
    wanted = (6 if spills and not may_walk else 3) * rows**0.5
    affordable = budget.most_cells(settings, rows, width, code_bytes, 1 + spills)
    cells = settings.nlist or _round_cells(min(wanted, affordable), settings, rows)
    return Shape(cells, subspaces, bits, axes, spills and cells >= 64)
