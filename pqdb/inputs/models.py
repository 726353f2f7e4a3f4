"""An embedding model as users name it, and as a space remembers it: data, and never code."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from pqdb.errors import InvalidInput
from pqdb.inputs.arguments import field_names
from pqdb.values import paths
from pqdb.values.arrays import describe

ModelFunction = Callable[[list[str]], Any]


@dataclass(frozen=True)
class Model:
    """The embedding model that turns a space's texts into vectors. A plain name will do in its place.

    Args:
        name: A key of `pqdb.open`'s `models`, a folder that holds a model, or a name on Hugging Face. They
            are tried in that order.
        fields: The metadata fields to embed, which are joined by line breaks. The default is the fields of
            the collection's `text`, or the field "text" if it has none.
        query_prefix: What to put before each question. The default is the model's own.
        document_prefix: What to put before each row's text. The default is the model's own.

    Example:
        >>> def letters(texts):
        ...     return [[text.count("a"), text.count("o")] for text in texts]
        >>> with pqdb.open("shop.pqdb", models={"letters": letters}) as db:
        ...     items = db.create_collection("items", model=pqdb.Model("letters", fields="title"))
        ...     items.upsert([1, 2], None, [{"title": "boot"}, {"title": "hat"}])
        ...     items.search("wool", k=1).ids
        [1]
    """

    name: str | os.PathLike[str]
    _: KW_ONLY
    fields: str | Sequence[str] | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None

    def __post_init__(self) -> None:
        name = os.fspath(self.name) if isinstance(self.name, os.PathLike) else self.name
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            advice = "give a function a name with pqdb.open(path, models={name: function})"
            raise InvalidInput(f"a model is a name or a folder, got {describe(name)}", advice=advice)
        object.__setattr__(self, "name", name)
        if self.fields is not None:
            fields = field_names(self.fields, "fields")
            if not fields:
                raise InvalidInput("a model embeds at least one field, got none")
            object.__setattr__(self, "fields", tuple(fields))
        for option in ("query_prefix", "document_prefix"):
            if not isinstance(prefix := getattr(self, option), str | None):
                raise InvalidInput(f"{option} must be a str, got {describe(prefix)}")


@dataclass(frozen=True, kw_only=True)
class StoredModel(Model):
    """A model with everything settled. A space keeps `vars` of it."""

    name: str = dataclasses.field(kw_only=False)
    fields: tuple[str, ...]
    query_prefix: str
    document_prefix: str
    source: Literal["function", "folder", "hub"]
    revision: str | None = None  # the hub's commit
    pooling: str | None = None  # how tokens' vectors become one; None where that is not left to pqdb
    normalises: bool = False
    most_tokens: int | None = None  # that it reads at once
    probe: bytes = dataclasses.field(default=b"", repr=False)  # a fixed text's vector, as "<f4"

    @property
    def dim(self) -> int:
        return len(self.probe) // 4

    def differences(self, asked: Model) -> list[str]:
        """Which it lacks, of the name and the options that are given."""
        options = "fields", "query_prefix", "document_prefix"
        found = [] if self.name in (asked.name, folder_name(asked.name)) else ["name"]
        return found + [name for name in options if getattr(asked, name) not in (None, getattr(self, name))]


def folder_name(given: str | os.PathLike[str]) -> str:
    """As it is stored, so that it holds from any working directory."""
    return os.path.abspath(os.path.expanduser(given))


def model_of(given: Any) -> Model:
    return given if isinstance(given, Model) else Model(given)


def stored_models(spaces: Mapping[str, Any]) -> dict[str, StoredModel]:
    """Of those spaces of a head that have one."""
    return {name: StoredModel(**space.model) for name, space in spaces.items() if space.model}


def own_models(given: Any) -> dict[str, Any]:
    """`open`'s `models`, checked."""
    if not isinstance(given, Mapping | None):
        raise InvalidInput(f"models must be a dict of names and functions, got {describe(given)}")
    for name, model in (given or {}).items():
        if not isinstance(name, str) or not (callable(model) or isinstance(model, str | os.PathLike)):
            got = f"{describe(name)} with {describe(model)}"
            raise InvalidInput(f"models must hold names, each with a function or a folder, got {got}")
    return dict(given or {})


def text_of(metadata: dict[str, Any], fields: Sequence[str]) -> str:
    """The strs in some fields of a row, a line each. It is empty if they hold only white space."""
    items = (item for name in fields for item in paths.items_of(paths.value_at(metadata, name)))
    return "\n".join(item for item in items if isinstance(item, str) and item.strip())
