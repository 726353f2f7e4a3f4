"""BM25 and the text filters in plain NumPy and Python, for text that is lower-case words and spaces."""

import numpy as np
import Stemmer

K1, B = 1.2, 0.75
STOP_WORDS = ["the", "of", "and"]
_ROOTS = [a + b + c for a in "bdfgklmnprst" for b in ("a", "ee", "i", "oo", "u") for c in "bdgkmnprt"]
VOCABULARY = STOP_WORDS + [root + "x" + ending for root in _ROOTS for ending in ("", "ing")]
_STEMS = dict(zip(VOCABULARY, Stemmer.Stemmer("english").stemWords(VOCABULARY), strict=True))
_CHANCES = 1 / np.arange(1, len(VOCABULARY) + 1)


def words(rng, count):
    return " ".join(VOCABULARY[i] for i in rng.choice(len(VOCABULARY), count, p=_CHANCES / _CHANCES.sum()))


def stems(text):
    return [_STEMS.get(word, word) for word in text.split()]


def strings(value):
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


class Plain:
    def __init__(self, rows, weights):
        self.rows, self.ids, self.counts = rows, list(rows), {}
        self.lengths = np.zeros(len(rows))
        for place, row in enumerate(rows.values()):
            for field, weight in weights.items():
                for stem in stems(" ".join(strings(row.get(field)))):
                    if stem not in self.counts:
                        self.counts[stem] = np.zeros(len(rows))
                    self.counts[stem][place] += weight
                    self.lengths[place] += weight

    def scores(self, query):
        """By id, for the rows that have any of the words."""
        total, size = np.zeros(len(self.ids)), np.count_nonzero(self.lengths)
        asked = " ".join(word for word in query.split() if word not in STOP_WORDS) or query
        for counts in [self.counts[stem] for stem in stems(asked) if stem in self.counts]:
            having, mean = np.count_nonzero(counts), self.lengths.sum() / size
            rarity = np.log(1 + (size - having + 0.5) / (having + 0.5))
            total += rarity * counts * (K1 + 1) / (counts + K1 * (1 - B + B * self.lengths / mean))
        return {id: score for id, score in zip(self.ids, total.tolist(), strict=True) if score}

    def total_idf(self, query):
        asked = " ".join(word for word in query.split() if word not in STOP_WORDS) or query
        having = np.array([np.count_nonzero(self.counts.get(stem, 0)) for stem in stems(asked)])
        return np.log(1 + (np.count_nonzero(self.lengths) - having + 0.5) / (having + 0.5)).sum()

    def matching(self, field, operator, query):
        def matches(texts):
            if operator == "$match":
                return set(stems(query)) <= set(stems(" ".join(texts)))
            return any(f" {' '.join(stems(query))} " in f" {' '.join(stems(text))} " for text in texts)

        return {id for id, row in self.rows.items() if matches(strings(row.get(field)))}


def assert_best(hits, scores, k):
    """The hits have their own scores, and those are the best k."""
    np.testing.assert_allclose(hits.scores, [scores[id] for id in hits.ids], 1e-6)
    np.testing.assert_allclose(hits.scores, sorted(scores.values(), reverse=True)[:k], 1e-6)
    assert len(set(hits.ids)) == len(hits)
