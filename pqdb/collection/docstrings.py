"""Sharing parts of docstrings, so that each is written once and `help()` still shows all of it."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

Method = TypeVar("Method", bound=Callable[..., Any])


def sections(documented: Any) -> dict[str, str]:
    """The text under each heading of a docstring, such as "Args". The opening text is under ""."""
    opening, *rest = re.split(r"\n\n([A-Z][A-Za-z ]+):\n(?= )", inspect.cleandoc(documented.__doc__ or ""))
    return {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))


def entries(section: str) -> dict[str, str]:
    """The lines of each "name: meaning" in a section, by name."""
    return {each[1]: each[0] for each in re.finditer(r"^ {4}\**(\w+):.*(\n {5,}.*)*", section, re.MULTILINE)}


def argument_names(function: Callable[..., Any]) -> set[str]:
    """Its parameters, and the keys of its `**options: Unpack[...]`."""
    parameters = inspect.signature(function, eval_str=True).parameters
    unpacked = get_args(parameters["options"].annotation) if "options" in parameters else ()
    return {*parameters, *(name for keys in unpacked for name in keys.__annotations__)}


def _joined(parts: dict[str, str]) -> str:
    return "\n\n".join(f"{heading}:\n{text}" if heading else text for heading, text in parts.items() if text)


def with_options_of(source: Callable[..., Any]) -> Callable[[Method], Method]:
    """Copy the "Keyword Args" of `source` into a method's docstring, after its own "Args"."""
    options = sections(source).get("Keyword Args", "")  # `python -OO` drops all docstrings

    def decorate(method: Method) -> Method:
        own = sections(method)
        method.__doc__ = _joined({"": own[""], "Args": own.get("Args", ""), "Keyword Args": options} | own)
        return method

    return decorate


def documented_as(source: Callable[..., Any]) -> Callable[[Method], Method]:
    """Give a method the docstring of `source`, but for arguments that it lacks. Its own text is added."""

    def decorate(method: Method) -> Method:
        parts, parameters = sections(source), argument_names(method)
        parts[""] = f"{parts['']}\n\n{sections(method)['']}".strip()
        if arguments := entries(parts.get("Args", "")):
            parts["Args"] = "\n".join(text for name, text in arguments.items() if name in parameters)
        method.__doc__ = _joined(parts)
        return method

    return decorate
