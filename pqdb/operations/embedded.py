"""The vectors that a write owes to the spaces that have a model.

No model runs under the write lock. A write that lacks some vectors raises `NeedsVectors`, its caller embeds
those texts, and the write begins again. So each vector is of the text that its row has at the commit.
"""

from collections.abc import Sequence

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs.models import StoredModel, stored_models, text_of
from pqdb.query.local import Local
from pqdb.rows.changes import Given
from pqdb.values.metadata import unpack_metadata

Embedded = dict[StoredModel, dict[str, np.ndarray]]  # what one call has embedded so far, by text


class NeedsVectors(Exception):
    """The texts' vectors are to be put into `known`."""

    def __init__(self, model: StoredModel, texts: list[str], known: dict[str, np.ndarray]) -> None:
        super().__init__(model.name)
        self.model, self.texts, self.known = model, texts, known


def has_models(local: Local) -> bool:
    return any(space.model for space in local.view.head.spaces.values())


def vectors_of(local: Local, space: str, texts: list[str], embedded: Embedded) -> np.ndarray:
    """(texts, dim), as the space keeps them."""
    model, shape = stored_models(local.spaces)[space], local.spaces[space]
    known = embedded.setdefault(model, {})
    if lacking := [text for text in dict.fromkeys(texts) if text not in known]:
        raise NeedsVectors(model, lacking, known)
    vectors = np.array([known[text] for text in texts], np.float32).reshape(len(texts), model.dim)
    try:
        return inputs.vectors_to_keep(vectors, shape, len(texts))
    except InvalidInput as error:
        text = texts[error.row or 0][:60]
        raise InvalidInput(f"the vector that {model.name!r} gave for {text!r}: {error.problem}") from None


def _stored_texts(local: Local, space: str, fields: Sequence[str], slots: np.ndarray) -> dict[int, str]:
    """By place, the texts of the rows that are stored with a vector."""
    places = np.flatnonzero(slots >= 0)
    places = places[local.space(space).has(local.txn, slots[places])]
    _, metadata = local.view.records(local.txn, slots[places])
    texts = (text_of(unpack_metadata(each), fields) for each in metadata)
    return dict(zip(places.tolist(), texts, strict=True))


def completed(
    local: Local,
    slots: np.ndarray,
    given: dict[int, Given],
    metadata: Sequence[bytes | None],
    embedded: Embedded,
) -> dict[int, Given]:
    """A write's vectors by the space's owner, with those of the rows whose text is new or changed.

    A vector that is given stays. A row that loses its text loses its vector.
    """
    result = dict(given)
    for name, model in stored_models(local.spaces).items():
        owner, no_rows = local.view.head.spaces[name].owner, np.zeros(0, np.int64)
        own = given.get(owner, Given(no_rows, np.zeros((0, model.dim), np.float32), no_rows))
        if len(own.places) == len(slots):
            continue
        before, without = _stored_texts(local, name, model.fields, slots), set(own.without.tolist())
        texts = {}
        for place in np.delete(np.arange(len(slots)), own.places).tolist():
            if (packed := metadata[place]) is None:
                continue
            text = text_of(unpack_metadata(packed), model.fields)
            without.discard(place)
            if text and text != before.get(place):
                texts[place] = text
            elif not text and before.get(place):
                without.add(place)
        if not (texts or without or len(own.places)):
            result.pop(owner, None)
            continue
        places = np.concatenate([own.places, np.array(list(texts), np.int64)])
        vectors = np.concatenate([own.vectors, vectors_of(local, name, list(texts.values()), embedded)])
        order = np.argsort(places)
        result[owner] = Given(places[order], vectors[order], np.array(sorted(without), np.int64))
    return result
