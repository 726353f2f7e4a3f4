"""The calls that make a collection, and change its spaces and options."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import AlreadyExists, InvalidInput
from pqdb.indexes.columns.index import Columns
from pqdb.indexes.ivfpq.index import IvfPq
from pqdb.indexes.ivfpq.state import OPTIONS
from pqdb.indexes.maxsim.index import MaxSim
from pqdb.indexes.text import settings as text_settings
from pqdb.indexes.text.index import TextIndex
from pqdb.indexes.text.settings import DEFAULT_LANGUAGE
from pqdb.inputs import options
from pqdb.inputs.models import Model, StoredModel
from pqdb.operations.writing import Outcome
from pqdb.query import slips
from pqdb.query.local import Local
from pqdb.rows import blocks, writer
from pqdb.rows.access import read_head
from pqdb.rows.head import DEFAULT_SPACE, Blocks, Head, Shape, SpaceKind, VectorBlocks, write_head
from pqdb.rows.index import Index, Written
from pqdb.rows.tail import Tail
from pqdb.store import catalog
from pqdb.store.transaction import Transaction
from pqdb.values.arrays import describe
from pqdb.values.metadata import pack_metadata
from pqdb.values.metrics import Hamming


def own_metadata(metadata: Any) -> bytes:
    try:
        return pack_metadata(metadata)
    except InvalidInput as error:
        raise error.at("metadata") from None


def expiry_field(expires: Any) -> str | None:
    if expires is not None and not (isinstance(expires, str) and expires):
        raise InvalidInput(f"expires must be the name of a field, or None, got {describe(expires)}")
    return expires


def _add_space(txn: Transaction, head: Head, name: str, settings: Mapping[str, Any]) -> None:
    given: dict[str, Any] = {"metric": "cosine", "keep": "float32", **settings}
    model = given.pop("model", None)
    shape = Shape(
        given.pop("dim"), given.pop("metric"), given.pop("keep"), compress=given.pop("compress", None)
    )
    shape.multi = given.pop("multi", False)
    if shape.metric == Hamming.name:
        shape = Shape(-(-shape.dim // 8), shape.metric, "uint8", bit_count=shape.dim)
    rows = blocks.vector_rows_for(shape.row_bytes, txn.page_size)
    space = VectorBlocks(**vars(shape), owner=catalog.add_part(txn, head.number), rows=rows)
    space.model = model and vars(model)
    head.spaces[name] = space
    given |= {"owner": catalog.add_part(txn, head.number), "space": space.owner}
    head.indexes.append(MaxSim(**given) if shape.multi else IvfPq(slots=head.slots, **given))


def stored_options(head: Head, space: VectorBlocks) -> dict[str, Any]:
    """A space's options, as `Space` names them."""
    index = head.vector_index(space.owner)
    own = {name: getattr(space, name) for name in ("multi", "metric", "keep", "compress")}
    return {"dim": space.given_dim} | own | {name: getattr(index, name) for name in OPTIONS}


def drop_index(txn: Transaction, head: Head, index: Index) -> None:
    head.indexes.remove(index)
    catalog.drop_part(txn, head.number, index.owner, index.kinds)


def _drop_space(txn: Transaction, head: Head, name: str) -> None:
    owner = head.spaces.pop(name).owner
    drop_index(txn, head, head.vector_index(owner))
    catalog.drop_part(txn, head.number, owner, SpaceKind)


def _text_settings(head: Head) -> dict[str, Any]:
    index = head.index(TextIndex.kind)
    return {
        "weights": index.weights if index else {},
        "language": index.language if index else DEFAULT_LANGUAGE,
    }


def _set_text(txn: Transaction, head: Head, given: Mapping[str, Any]) -> None:
    """Index the stored rows anew, unless the settings stay as they are. No fields means no index."""
    old, stored = head.index(TextIndex.kind), _text_settings(head)
    if (new := stored | dict(given)) == stored:
        return
    if old:
        drop_index(txn, head, old)
    elif not new["weights"]:
        raise InvalidInput(
            "language is an option of the text index, and there is none", advice="pass text too"
        )
    if new["weights"]:
        head.indexes.append(TextIndex(catalog.add_part(txn, head.number), **new))
        head.indexes[-1].build(txn, head)


class Design(NamedTuple):
    """The options of `create_collection`, checked."""

    spaces: dict[str, dict[str, Any]]
    defaults: dict[str, Any]
    text: dict[str, Any]
    metadata: bytes
    expires: str | None

    @classmethod
    def of(
        cls,
        dim: Any = None,
        spaces: Any = None,
        text: Any = None,
        language: Any = ...,
        metadata: Any = None,
        model: Any = None,
        expires: Any = None,
        **index: Any,
    ) -> "Design":
        defaults, words = options.index_settings(index), text_settings.checked(text, language)
        settings = options.spaces_settings(dim, spaces, defaults, bool(words.get("weights")), model)
        own = b"" if metadata is None else own_metadata(metadata)
        return cls(settings, defaults, words, own, expiry_field(expires))

    @property
    def has_models(self) -> bool:
        return any("model" in settings for settings in self.spaces.values())


def create(txn: Transaction, name: str, design: Design) -> None:
    spaces, defaults, text, metadata, expires = design
    number = catalog.add(txn, name)
    records = Blocks(owner=number, rows=blocks.record_rows_for(0, txn.page_size))
    head = Head(number, records, {}, [Columns(catalog.add_part(txn, number))], defaults, metadata, expires)
    for space, settings in spaces.items():
        _add_space(txn, head, space, settings)
    _set_text(txn, head, text)
    write_head(txn, head, 0)


def _require_model(name: str, place: str, stored: Any, asked: Model) -> None:
    if stored is None:
        raise AlreadyExists(f"collection {name!r} exists without a model{place}")
    for option in stored.differences(asked):
        label = "the model " if option == "name" else f"the model's {option}="
        difference = f"{label}{getattr(stored, option)!r}{place}, not {getattr(asked, option)!r}"
        raise AlreadyExists(f"collection {name!r} exists with {difference}")


def exists(txn: Transaction, name: str, design: Design, exist_ok: bool) -> bool:
    """If it does, it must be allowed to, and have those spaces with the options that are given."""
    number = catalog.find(txn, name)
    if number is None:
        return False
    if not exist_ok:
        raise AlreadyExists(f"collection {name!r} exists already", advice="pass exist_ok=True to use it")
    head = read_head(txn, number)
    if design.expires not in (None, head.expires):
        difference = f"expires={head.expires!r}, not {design.expires!r}"
        raise AlreadyExists(f"collection {name!r} exists with {difference}", advice="configure() changes it")
    for option, value in design.text.items():
        if (own := _text_settings(head)[option]) != value:
            difference = f"{'text' if option == 'weights' else option}={own!r}, not {value!r}"
            raise AlreadyExists(
                f"collection {name!r} exists with {difference}", advice="configure() changes it"
            )
    for asked, settings in design.spaces.items():
        space = head.spaces.get(options.main_space(head.spaces) or "" if asked == DEFAULT_SPACE else asked)
        if space is None:
            raise AlreadyExists(f"collection {name!r} exists without the space {asked!r}")
        stored = stored_options(head, space)
        place = "" if asked == DEFAULT_SPACE else f" in {asked!r}"
        for option, value in dict(settings, multi=settings.get("multi", False)).items():
            if option == "model":
                _require_model(name, place, space.model and StoredModel(**space.model), value)
            elif stored[option] != value and not (option == "keep" and space.is_compressed):
                difference = f"{option}={stored[option]!r}{place}, not {value!r}"
                raise AlreadyExists(f"collection {name!r} exists with {difference}")
    return True


def save(local: Local, head: Head) -> Outcome:
    """Write a changed head. The tail stays, unless the head is from `writer.flushed_head`."""
    tail = local.view.tail if head.flushes == local.view.head.flushes else Tail()
    write_head(local.txn, head, tail.records)
    sizes = {
        space.owner: space.count + tail.space_growth.get(space.owner, 0) for space in head.spaces.values()
    }
    return Outcome(Written(head, sizes))


def configure(
    local: Local, settings: Mapping[str, Any], metadata: bytes | None, text: Mapping[str, Any]
) -> Outcome:
    head = local.view.head.copy()
    if text.get("weights"):
        slips.warn_of_text_fields(local, text["weights"])
    _set_text(local.txn, head, text)
    head.defaults |= settings
    head.metadata = head.metadata if metadata is None else metadata
    for space in head.spaces.values():
        vars(head.vector_index(space.owner)).update(settings)
    return save(local, head)


def add_space(local: Local, name: Any, space: Any) -> Outcome:
    head, name = local.view.head.copy(), inputs.collection_name(name, "space")
    if name in head.spaces:
        raise AlreadyExists(f"{local.name!r} has a space {name!r} already")
    if len(head.spaces) == options.MOST_SPACES:
        raise InvalidInput(f"a collection has at most {options.MOST_SPACES} spaces")
    _add_space(local.txn, head, name, options.space_settings(space, head.defaults))
    return save(local, head)


def drop_space(local: Local, name: Any) -> Outcome:
    name = options.space_name(local.spaces, inputs.collection_name(name, "space"))
    head = writer.flushed_head(local.txn, local.view)  # so that no vector of it stays in the tail
    _drop_space(local.txn, head, name)
    return save(local, head)


def rename_space(local: Local, old: Any, new: Any, replace: Any) -> Outcome:
    old = options.space_name(local.spaces, inputs.collection_name(old, "space"))
    new, replace, txn = inputs.collection_name(new, "space"), inputs.flag(replace, "replace"), local.txn
    if new in local.spaces and not replace:
        raise AlreadyExists(
            f"{local.name!r} has a space {new!r} already", advice="pass replace=True to replace it"
        )
    if new in local.spaces and new != old:
        if len(lost := np.flatnonzero(local.space(new).present(txn) & ~local.space(old).present(txn))):
            first = local.view.records(txn, lost[:1])[0][0]
            raise InvalidInput(
                f"{len(lost):,} rows, such as {first!r}, have a vector in {new!r} but none in {old!r}",
                advice=f"give those of missing({old!r}) one first",
            )
        head = writer.flushed_head(txn, local.view)
        _drop_space(txn, head, new)
    else:
        head = local.view.head.copy()
    head.spaces = {new if name == old else name: space for name, space in head.spaces.items()}
    return save(local, head)
