"""What this folder needs of a collection."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from pqdb.connection import Connection
from pqdb.inputs import options
from pqdb.inputs.models import StoredModel, model_of, stored_models
from pqdb.inputs.options import Space
from pqdb.operations import schema, writing
from pqdb.operations.embedded import NeedsVectors
from pqdb.query.local import Local
from pqdb.rows.index import Progress
from pqdb.texts.models import Loader

Result = TypeVar("Result")


class Handle(Protocol):
    name: str
    _connection: Connection

    def _read(self, work: Callable[..., Result], *arguments: Any) -> Result: ...

    def _write(self, work: writing.Work) -> int: ...


def loader_of(connection: Connection) -> Loader:
    if connection.model_loader is None:
        connection.model_loader = Loader(connection.models)
    return connection.model_loader


def models_and_text(local: Local) -> tuple[dict[str, StoredModel], list[str]]:
    """The model of each space that has one, and the fields of the text index."""
    index = local.view.head.index("text")
    return stored_models(local.spaces), list(index.weights) if index else []


def with_models(connection: Connection, design: schema.Design) -> schema.Design:
    """The design of a new collection, with its models settled."""
    loader, fields = loader_of(connection), list(design.text.get("weights") or ())
    spaces = dict(design.spaces)
    for name, own in spaces.items():
        if "model" in own:
            given: dict[str, Any] = own | {"model": loader.settled(own["model"], fields)}
            spaces[name] = options.space_settings(Space(**given), {})
    return design._replace(spaces=spaces)


def with_model(handle: Handle, space: Space) -> Space:
    """A new space, with its model settled."""
    handle._connection.for_writing()
    model = loader_of(handle._connection).settled(model_of(space.model), handle._read(models_and_text)[1])
    return dataclasses.replace(space, model=model)


def supply(connection: Connection, needs: NeedsVectors, progress: Progress | None) -> None:
    vectors = loader_of(connection).encoder(needs.model).documents(needs.texts, progress)
    needs.known.update(zip(needs.texts, vectors, strict=True))
