"""Checking what users pass to the text index."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.indexes.text.tokens import LANGUAGES
from pqdb.values.arrays import describe, real_number

DEFAULT_LANGUAGE = "english"
MOST_FIELDS, _HEAVIEST = 64, 1e6


def _weights(text: Any) -> dict[str, float]:
    names = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    if len(names) > MOST_FIELDS:
        raise InvalidInput(f"text names at most {MOST_FIELDS} fields, got {len(names):,}")
    for name in names:
        if not isinstance(name, str) or not name or name != name.encode(errors="replace").decode():
            raise InvalidInput(f"text must name metadata fields, got {describe(name)}")
    given = text if isinstance(text, Mapping) else dict.fromkeys(names, 1)
    return {
        str(name): real_number(given[name], f"text[{name!r}]", 1 / _HEAVIEST, _HEAVIEST) for name in names
    }


def _language(language: Any) -> str | None:
    name = language.lower() if isinstance(language, str) else None
    if language is not None and name not in LANGUAGES:
        closest = "".join(
            f"; the closest is {each!r}" for each in difflib.get_close_matches(name or "", LANGUAGES, 1)
        )
        raise InvalidInput(
            f"language must be None or one of {', '.join(LANGUAGES)}; got {describe(language)}{closest}"
        )
    return name


def checked(text: Any, language: Any) -> dict[str, Any]:
    """`weights` and `language`, each if it is given: `text` is not None, and `language` not `...`."""
    given = {} if text is None else {"weights": _weights(text)}
    return given if language is ... else given | {"language": _language(language)}
