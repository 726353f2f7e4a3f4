"""Loading the models that spaces name, telling whether they have changed, and embedding with them."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.errors import ModelError
from pqdb.inputs.models import Model, StoredModel, folder_name
from pqdb.platform import locks
from pqdb.rows.index import Progress
from pqdb.texts import model_files, runtimes
from pqdb.texts.extras import MissingExtra, library

DEFAULT_FIELDS = ("text",)
# Part of the format: a space keeps this text's vector.
_PROBE = "The quick brown fox asks 12 questions: how do I get my money back, and when will it arrive?"
_MOST_DRIFT = 0.02  # of that vector, over its length; other hardware and half precision stay well under it
_TEXTS_A_BATCH = 128
_MOST_LOADED = 4
PASSAGE_CHARACTERS = 1000  # for a model whose limit is unknown: about 250 tokens of English
_MOST_PASSAGE_TOKENS = 512  # a longer passage is a poor citation, whatever the model can read


class Encoder:
    """A model that is ready to run."""

    def __init__(self, model: StoredModel, runtime: runtimes.Runtime) -> None:
        self.model, self.lengths, self._runtime = model, runtime.lengths, runtime
        self._limit = None if isinstance(runtime, runtimes.Function) else model.most_tokens

    def _room(self, prefix: str, limit: int) -> int:
        return max(1, limit - self._runtime.marks - self.lengths([prefix])[0])

    @property
    def passage_length(self) -> int:
        """In the units of `lengths`."""
        if self._limit is None:
            return PASSAGE_CHARACTERS
        return self._room(self.model.document_prefix, min(self._limit, _MOST_PASSAGE_TOKENS))

    def run(self, texts: list[str]) -> np.ndarray:
        given = self._runtime.run(texts)
        try:
            vectors = np.asarray(list(given) if isinstance(given, Iterator) else given, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelError(f"the model {self.model.name!r} did not give vectors ({error})") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            got = f"an array of shape {vectors.shape} for {len(texts)} texts"
            raise ModelError(f"the model {self.model.name!r} must give a vector for each text, got {got}")
        if not np.isfinite(vectors).all():
            raise ModelError(f"the model {self.model.name!r} gave NaN or infinity")
        if self.model.probe and vectors.shape[1] != self.model.dim:
            raise _changed(self.model, f"it gives {vectors.shape[1]} dimensions, not {self.model.dim}")
        return vectors

    def _parts(self, texts: Sequence[str], prefix: str) -> list[list[str]]:
        """Each text in as few parts as the model can read."""
        if self._limit is None:
            return [[text] for text in texts]
        room = self._room(prefix, self._limit)
        splitter = library("semantic_text_splitter").TextSplitter.from_callback(
            lambda text: self.lengths([text])[0], room
        )
        pairs = zip(texts, self.lengths(list(texts)), strict=True)
        return [[text] if length <= room else splitter.chunks(text) or [""] for text, length in pairs]

    def _mean(self, vectors: np.ndarray, parts: list[str]) -> np.ndarray:
        if len(parts) == 1:
            return vectors[0]
        mean = np.average(vectors, axis=0, weights=self.lengths(parts))
        return mean / np.linalg.norm(mean) if self.model.normalises else mean

    def _embed(self, texts: Sequence[str], prefix: str, progress: Progress | None) -> np.ndarray:
        """(texts, dim). A text that is too long gets the mean of its parts' vectors, so none is lost."""
        result = np.empty((len(texts), self.model.dim), np.float32)
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]))  # for less padding
        for start in range(0, len(texts), _TEXTS_A_BATCH):
            places = order[start : start + _TEXTS_A_BATCH]
            parts = self._parts([texts[place] for place in places], prefix)
            vectors = self.run([prefix + part for own in parts for part in own])
            ends = np.cumsum(list(map(len, parts)))
            result[places] = list(map(self._mean, np.split(vectors, ends[:-1]), parts))
            if progress is not None:
                progress("embedding", start + len(places), len(texts))
        return result

    def documents(self, texts: Sequence[str], progress: Progress | None = None) -> np.ndarray:
        return self._embed(texts, self.model.document_prefix, progress)

    def questions(self, texts: Sequence[str]) -> np.ndarray:
        return self._embed(texts, self.model.query_prefix, None)


def _changed(model: StoredModel, sign: str) -> ModelError:
    return ModelError(
        f"the model {model.name!r} has changed since its space was made: {sign}",
        advice="bring the old one back, or move to the new one with add_space, embed and rename_space",
    )


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the runtimes raise plain Exceptions for damaged files
        raise ModelError(f"the model {name!r} cannot be loaded: {error}") from error


@functools.lru_cache(_MOST_LOADED)
def _runtime(folder: Path, pooling: str | None, normalises: bool, stamp: Any) -> runtimes.Runtime:
    """`stamp` only keeps the cache from giving a runtime that is out of date."""
    if pooling is not None:
        return runtimes.Onnx(folder, pooling, normalises)
    return runtimes.PyTorch(folder)


def _runtime_of(model: StoredModel, folder: Path | None) -> runtimes.Runtime:
    """From a folder, or else from the hub."""
    if model.pooling is None:
        try:
            library("sentence_transformers", "torch")
        except MissingExtra:
            raise ModelError(
                f"the model {model.name!r} has no ONNX weights that pqdb can run; choose a copy that has, "
                "such as Xenova/all-MiniLM-L6-v2, or pip install 'pqdb[torch]'"
            ) from None
    folder = folder or model_files.downloaded(model.name, model.revision, for_pytorch=model.pooling is None)
    if model.pooling is not None and not model_files.onnx_file(folder):
        raise ModelError(f"the model {model.name!r} is missing: there is no model.onnx in {folder}")
    files = [*folder.glob("*"), *folder.glob("onnx/*")]
    changes = tuple(path.stat().st_mtime_ns for path in sorted(files) if path.is_file())
    return _runtime(folder, model.pooling, model.normalises, (os.getpid(), changes))  # a fork has no threads


class Loader:
    """The models of one opened database. Each is loaded and checked when it is first needed."""

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._own = own
        self._ready: dict[StoredModel, Encoder] = {}
        self._lock, self._process = locks.Lock(), os.getpid()

    def _load(self, model: StoredModel) -> tuple[Encoder, np.ndarray]:
        """With its vector of the probe."""
        own = self._own.get(model.name)
        if callable(own):
            encoder = Encoder(model, runtimes.Function(own))
            return encoder, encoder.run([_PROBE])[0]
        if model.source == "function":  # its name must not be looked up, since anybody may own it on the hub
            raise ModelError(
                f"the model {model.name!r} is a function of the program that made the collection",
                advice=f"open the database with models={{{model.name!r}: function}}",
            )
        folder = Path(folder_name(own or model.name)) if own or model.source == "folder" else None
        if folder is not None and not folder.is_dir():
            advice = f"if it has moved, open the database with models={{{model.name!r}: folder}}"
            raise ModelError(f"the model's folder {folder} is missing", advice=advice)
        with _loading(model.name):
            encoder = Encoder(model, _runtime_of(model, folder))
            return encoder, encoder.run([_PROBE])[0]

    def encoder(self, model: StoredModel) -> Encoder:
        if self._process != os.getpid():
            self._ready, self._lock, self._process = {}, locks.Lock(), os.getpid()
        if model in self._ready:
            return self._ready[model]
        with self._lock:
            if model not in self._ready:
                encoder, probe = self._load(model)
                stored = np.frombuffer(model.probe, "<f4")
                if np.linalg.norm(probe - stored) > _MOST_DRIFT * np.linalg.norm(stored):
                    raise _changed(model, "it gives another vector for the same text")
                self._ready[model] = encoder
            return self._ready[model]

    def _described(self, name: str) -> dict[str, Any]:
        """The fields of `StoredModel` that follow from a name."""
        own = self._own.get(name)
        if callable(own):
            return {"name": name, "source": "function", "query_prefix": "", "document_prefix": ""}
        with _loading(name):
            if own or os.path.isdir(folder_name(name)):
                folder = Path(folder_name(own or name))
                if not (folder / "tokenizer.json").is_file():
                    raise ModelError(f"the folder {folder} holds no model: it has no tokenizer.json")
                place = {"name": name if own else str(folder), "source": "folder"}
                return place | model_files.settings(str(folder), folder)
            if os.path.isabs(name) or name.startswith((".", "~")):
                raise ModelError(f"the model's folder {name} is missing")
            folder = model_files.downloaded(name, None)
            return {"name": name, "source": "hub", "revision": folder.name} | model_files.settings(
                name, folder
            )

    def settled(self, asked: Model, text_fields: Sequence[str]) -> StoredModel:
        """What a new space remembers."""
        if isinstance(asked, StoredModel):
            return asked
        given = {option: value for option, value in vars(asked).items() if value is not None}
        name = str(given.pop("name"))
        given.setdefault("fields", text_fields or DEFAULT_FIELDS)
        model = StoredModel(**self._described(name) | given)
        encoder, probe = self._load(model)
        encoder.model = model = dataclasses.replace(model, probe=probe.astype("<f4").tobytes())
        self._ready[model] = encoder
        return model
