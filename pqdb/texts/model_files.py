"""Finding a model's files, and reading from them how it is meant to be used."""

import contextlib
import functools
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pqdb.errors import ModelError
from pqdb.texts.extras import library

_ONNX_FILES = "onnx/model.onnx", "model.onnx"
_SETTINGS = [
    "README.md",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "config.json",
    "*_Pooling/config.json",
    "tokenizer_config.json",
]
_FOR_ONNX = [*_SETTINGS, "tokenizer.json", *(f"{name}*" for name in _ONNX_FILES)]  # large ones have two files
_FOR_PYTORCH = ["*.json", "*.txt", "*.model", "*.safetensors"]  # and no pickles, which can hold code
_USUAL_TOKENS = 512  # for a model that states no limit
_POOLINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_lasttoken": "lasttoken",
}
# The prefixes, for questions and for documents, of families that state them only in their cards' prose.
_PREFIXES_BY_NAME = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": ("query: ", "passage: "),
    r"bge-(small|base|large)-en(-v1\.5)?": ("Represent this sentence for searching relevant passages: ", ""),
    r"nomic-embed-text-v.*": ("search_query: ", "search_document: "),
}


def onnx_file(folder: Path) -> Path | None:
    return next((folder / name for name in _ONNX_FILES if (folder / name).is_file()), None)


def _snapshot(name: str, revision: str | None, patterns: Sequence[str], cached_only: bool = False) -> Path:
    hub = library("huggingface_hub")

    class NoBar(library("tqdm").tqdm):  # type: ignore[misc]
        __init__ = functools.partialmethod(library("tqdm").tqdm.__init__, disable=True)

    options = {"allow_patterns": list(patterns), "local_files_only": cached_only, "tqdm_class": NoBar}
    try:
        return Path(hub.snapshot_download(name, revision=revision, **options))
    except Exception as error:  # those of its HTTP client share no base with its own
        cause = str(error).strip().partition("\n")[0]
        problem = f"the model {name!r} is no folder, and cannot be downloaded from Hugging Face ({cause})"
        raise ModelError(problem) from error


def downloaded(name: str, revision: str | None, for_pytorch: bool = False) -> Path:
    """The folder in Hugging Face's cache, which is named for its commit. A cached one needs no network."""
    patterns = _FOR_PYTORCH if for_pytorch else _FOR_ONNX
    if revision is not None:
        with contextlib.suppress(ModelError):
            folder = _snapshot(name, revision, patterns, cached_only=True)
            has_weights = any(folder.glob("*.safetensors")) if for_pytorch else onnx_file(folder)
            if has_weights and (folder / "tokenizer.json").is_file():
                return folder
    return _snapshot(name, revision, patterns)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _original(name: str, folder: Path) -> tuple[str, Path]:
    """The name and folder of the model that has the settings. A copy in ONNX often leaves them behind."""
    if (folder / "modules.json").is_file() or not (onnx_file(folder) and (folder / "README.md").is_file()):
        return name, folder
    base = (library("huggingface_hub").metadata_load(folder / "README.md") or {}).get("base_model")
    base = base[0] if isinstance(base, list) and base else base
    if not isinstance(base, str):
        return name, folder
    try:
        return base, _snapshot(base, None, _SETTINGS)
    except ModelError:
        message = f"{name!r} is a copy of {base!r}, whose settings cannot be read; mean pooling is assumed"
        warnings.warn(message, stacklevel=2)
        return base, folder


def module_types(folder: Path) -> dict[str, Path]:
    """The folder of each step that sentence-transformers would run, by the name of its class."""
    steps = {}
    for module in _json(folder / "modules.json"):
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"it needs code of its own, {module['type']}, which pqdb does not run")
        steps[module["type"].rpartition(".")[2]] = folder / module["path"]
    return steps


def _pooling(steps: dict[str, Path]) -> str | None:
    """None if the model needs more than one plain pooling."""
    if "Pooling" not in steps:
        return None if steps else "mean"
    config = json.loads((steps["Pooling"] / "config.json").read_bytes())
    modes = [_POOLINGS.get(key) for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    modes = [config["pooling_mode"]] if "pooling_mode" in config else modes
    is_plain = steps.keys() <= {"Transformer", "Pooling", "Normalize"} and config.get("include_prompt", True)
    return modes[0] if is_plain and len(modes) == 1 and modes[0] in _POOLINGS.values() else None


def _prefixes(name: str, folder: Path) -> tuple[str, str]:
    config = _json(folder / "config_sentence_transformers.json")
    prompts = {key: text for key, text in (config.get("prompts") or {}).items() if text}
    if prompts:
        usual = prompts.get(config.get("default_prompt_name"), "")
        document = next((prompts[key] for key in ("document", "passage", "corpus") if key in prompts), usual)
        return prompts.get("query", usual), document
    for family, prefixes in _PREFIXES_BY_NAME.items():
        if re.fullmatch(family, Path(name).name, re.IGNORECASE):
            return prefixes
    return "", ""


def _most_tokens(folder: Path) -> int:
    if stated := _json(folder / "sentence_bert_config.json").get("max_seq_length"):
        return stated
    positions = _json(folder / "config.json").get("max_position_embeddings", _USUAL_TOKENS)
    return int(min(positions, _json(folder / "tokenizer_config.json").get("model_max_length", positions)))


def lowers_case(folder: Path) -> bool:
    return bool(_json(folder / "sentence_bert_config.json").get("do_lower_case"))


def settings(name: str, folder: Path) -> dict[str, Any]:
    """The fields of `StoredModel` that the model's own files decide."""
    name, original = _original(name, folder)
    steps, (query_prefix, document_prefix) = module_types(original), _prefixes(name, original)
    return {
        "query_prefix": query_prefix,
        "document_prefix": document_prefix,
        "pooling": _pooling(steps) if onnx_file(folder) else None,
        "normalises": "Normalize" in steps,
        "most_tokens": _most_tokens(original),
    }
