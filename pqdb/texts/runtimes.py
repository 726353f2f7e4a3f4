"""What runs a model: ONNX Runtime as a rule, sentence-transformers for the rest, or the user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.inputs.models import ModelFunction
from pqdb.platform import processes
from pqdb.texts import model_files
from pqdb.texts.extras import library

_TOKENS_A_RUN = 1024  # with padding; a CPU gains nothing from more, and attention's memory grows
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}


class Runtime(ABC):
    marks = 0  # the tokens that are added to every text, such as [CLS]

    @abstractmethod
    def run(self, texts: list[str]) -> Any:
        """A vector for each text. None of them is longer than the model reads."""

    def lengths(self, texts: list[str]) -> list[int]:
        """In tokens without the marks, or in characters where the tokens are unknown."""
        return list(map(len, texts))


class Function(Runtime):
    def __init__(self, function: ModelFunction) -> None:
        self._function = function

    def run(self, texts: list[str]) -> Any:
        return self._function(texts)


class _Tokenizing(Runtime):
    def __init__(self, folder: Path) -> None:
        tokenizers = library("tokenizers")
        self._tokenizer = tokenizers.Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if model_files.lowers_case(folder):
            steps = [tokenizers.normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = tokenizers.normalizers.Sequence([s for s in steps if s is not None])
        self.marks = self._tokenizer.num_special_tokens_to_add(False)

    def lengths(self, texts: list[str]) -> list[int]:
        # One by one, since `encode_batch` starts threads that a later fork complains of.
        return [len(self._tokenizer.encode(text, add_special_tokens=False)) for text in texts]


def _runs_of_like_length(lengths: list[int]) -> Iterator[list[int]]:
    """The texts' places, in groups that need little padding."""
    group: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[place] > _TOKENS_A_RUN:
            yield group
            group = []
        group.append(place)
    yield group


class Onnx(_Tokenizing):
    def __init__(self, folder: Path, pooling: str, normalises: bool) -> None:
        onnxruntime = library("onnxruntime")
        super().__init__(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = processes.usable_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        weights = str(model_files.onnx_file(folder))
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._pool, self._normalises = _POOLINGS[pooling], normalises

    def _token_vectors(self, tokens: list[list[int]]) -> np.ndarray:
        """(texts, most tokens, dim)"""
        ids, mask = np.zeros((2, len(tokens), max(map(len, tokens))), np.int64)
        for row, own in enumerate(tokens):
            ids[row, : len(own)], mask[row, : len(own)] = own, 1
        known = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        known["position_ids"] = np.tile(np.arange(ids.shape[1], dtype=np.int64), (len(ids), 1))
        feed = {each.name: known[each.name] for each in self._session.get_inputs()}
        output = self._session.get_outputs()[0].name
        (vectors,) = self._session.run([output], feed)
        if vectors.ndim != 3 or output == "logits":
            raise ValueError(f"it is no embedding model: it gives {output}, and not a vector for each token")
        return vectors

    def run(self, texts: list[str]) -> np.ndarray:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        pooled = {}
        for places in _runs_of_like_length(list(map(len, tokens))):
            for place, vectors in zip(places, self._token_vectors([tokens[p] for p in places]), strict=True):
                pooled[place] = self._pool(vectors[: len(tokens[place])])
        rows = np.array([pooled[place] for place in range(len(texts))], np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if self._normalises else rows


class PyTorch(_Tokenizing):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        model_files.module_types(folder)  # refuses a model that brings code
        self._model = library("sentence_transformers", "torch").SentenceTransformer(
            str(folder), local_files_only=True, model_kwargs={"use_safetensors": True}
        )

    def run(self, texts: list[str]) -> np.ndarray:
        return self._model.encode(texts, prompt="", show_progress_bar=False)  # the prefix is in the texts
