"""Fitting one of the rule's networks, in NumPy."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.ivfpq.kernels.signal_structs import (
    BIASES,
    DIRECT,
    GAINS,
    LIMITS,
    OUTPUTS,
    SIGNALS,
    UNITS,
    WEIGHT_ROWS,
)
from tools.stop_rule.examples import Examples

_MEMBERS = 2  # small networks, whose mean errs less on a new set than one large network does
_STEPS, _BATCH, _RATE, _DECAY = 16_000, 512, 0.01, 2e-5
_SET_DECAY = 0.1  # on each set's own bias, which calibration will supply
_ROUNDS = 4  # of overstating the misses of those kinds of search that miss more than was predicted


def _logarithms(values: np.ndarray) -> np.ndarray:
    """As rough as the kernel's."""
    return (values.astype(np.float32).view(np.int32) - np.int32(0x3F800000)) * np.float32(np.log(2) / 2**23)


def squashed(signals: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return np.sign(signals) * _logarithms(1 + np.minimum(np.abs(signals), 1e25) * gains)


def log_odds(weights: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """As the kernel's."""
    inputs = squashed(signals, weights[GAINS, :SIGNALS]).clip(
        weights[LIMITS, :SIGNALS], weights[LIMITS, SIGNALS:]
    )
    units = np.maximum(inputs @ weights[:SIGNALS] + weights[BIASES], 0)
    return units @ weights[OUTPUTS] + inputs @ weights[DIRECT, :SIGNALS] + weights[DIRECT, SIGNALS]


def _gain(values: np.ndarray) -> float:
    """One that makes squashing a logarithm for a signal of one sign, and nearly linear for one of both."""
    sizes = np.abs(values[np.abs(values) > 1e-6])
    has_both_signs = np.mean(values < 0) > 0.02
    return 1 / np.quantile(sizes, 0.5 if has_both_signs else 0.03) if len(sizes) else 0.0


def _chance(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(odds, -30, 30)))


def _descend(signals, missed, sets, emphasis, rng, steps: int) -> list[np.ndarray]:
    """Adam on the cross-entropy. Returns hidden weights and biases, outputs, direct weights, and biases."""
    units = UNITS // _MEMBERS
    starts = [rng.normal(size=(SIGNALS, units)) / SIGNALS**0.5, np.zeros(units), 0.1 * rng.normal(size=units)]
    starts += [np.zeros(SIGNALS), np.full(1, -3.0), np.zeros(sets.max() + 1)]
    values = hidden, biases, outputs, direct, constant, own = [each.astype(np.float32) for each in starts]
    means, squares = [0 * each for each in values], [0 * each for each in values]
    draws = rng.choice(len(signals), (steps, _BATCH), p=emphasis / emphasis.sum())
    for step, some in enumerate(draws, 1):
        given = signals[some]
        active = np.maximum(given @ hidden + biases, 0)
        errors = (
            _chance(active @ outputs + given @ direct + constant + own[sets[some]]) - missed[some]
        ) / _BATCH
        back = errors[:, None] * outputs * (active > 0)
        slopes = [given.T @ back + _DECAY * hidden, back.sum(axis=0), errors @ active + _DECAY * outputs]
        slopes += [errors @ given + _DECAY * direct, errors.sum(keepdims=True)]
        slopes += [np.bincount(sets[some], errors, len(own)) + _SET_DECAY / len(own) * own]
        for value, slope, mean, square in zip(values, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            value -= _RATE * (1 - step / steps) * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-9)
    return values


def fit(examples: Sequence[Examples]) -> np.ndarray:
    """Weights in the kernel's layout."""
    rng, names = np.random.default_rng(0), sorted({each.name[0] for each in examples})
    known = [~np.isnan(each.signals[:, :, 0]) for each in examples]
    signals = np.concatenate([each.signals[mask] for each, mask in zip(examples, known, strict=True)])
    missed = np.concatenate([each.missed[mask] for each, mask in zip(examples, known, strict=True)])
    sizes = [mask.sum() for mask in known]
    sets = np.repeat([names.index(each.name[0]) for each in examples], sizes)
    kinds = np.repeat(np.unique([str(each.name[:2]) for each in examples], return_inverse=True)[1], sizes)
    gains = np.array([_gain(each) for each in signals.T], np.float32)
    signals = squashed(signals, gains).astype(np.float32)
    limits = np.quantile(signals, [0.0005, 0.9995], axis=0).astype(np.float32)
    signals = np.clip(signals, *limits)
    centre, scale = signals.mean(axis=0), np.maximum(signals.std(axis=0), 0.01)
    standard, emphasis, wary = (
        (signals - centre) / scale,
        np.ones(len(signals)),
        np.ones(len(signals), np.float32),
    )
    for _ in range(_ROUNDS):
        fitted = _descend(standard, np.minimum(missed * wary, 1), sets, emphasis, rng, _STEPS // 3)
        hidden, biases, outputs, direct, constant, own = fitted
        odds = np.maximum(standard @ hidden + biases, 0) @ outputs + standard @ direct + constant
        chance = _chance(odds + own[sets])
        matters = (chance > 0.003) & (chance < 0.15)  # where searches stop
        seen, predicted = (np.bincount(kinds, each * matters) + 1 for each in (missed, chance))
        wary = np.clip(wary * (seen / predicted)[kinds], 1, 3).astype(np.float32)
        emphasis = wary * np.where(chance < 0.25, 1.0, 0.2)
    missed = np.minimum(missed * wary, 1)
    weights = np.zeros((WEIGHT_ROWS, UNITS), np.float32)
    weights[LIMITS], weights[GAINS, :SIGNALS] = limits.ravel(), gains
    for part in np.split(np.arange(UNITS), _MEMBERS):
        hidden, biases, outputs, direct, constant, _ = _descend(standard, missed, sets, emphasis, rng, _STEPS)
        weights[:SIGNALS, part], weights[BIASES, part] = (
            hidden / scale[:, None],
            biases - centre / scale @ hidden,
        )
        weights[OUTPUTS, part] = outputs / _MEMBERS
        weights[DIRECT, : SIGNALS + 1] += (
            np.append(direct / scale, constant - centre / scale @ direct) / _MEMBERS
        )
    return weights
