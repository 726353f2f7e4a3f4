"""Python looks for signals where a loop turns, and from 3.12 leaves some turns out of the enclosing block.

Ctrl-C there skips every `with`, `except` and `finally` of the function. It happens where a condition ends the
loop's body, as in `while test:` or `any(... for ...)`. Move such a loop into a function of its own.
"""

import dis
import sys
import types
from pathlib import Path

import pytest

import pqdb

PACKAGE = Path(pqdb.__file__).parent
HOLD_NO_LOCKS = [PACKAGE / each for each in ("values/arrays.py", "cli", "formats", "integrations")]


def unguarded_turns(code):
    """The lines of those loops, as this Python compiles them."""
    bytecode = dis.Bytecode(code)
    steps = {step.offset: step for step in bytecode}

    def is_guarded(offset):
        handler = next((e.target for e in bytecode.exception_entries if e.start <= offset < e.end), None)
        return handler is not None and (steps[handler].opname == "PUSH_EXC_INFO" or is_guarded(handler))

    for step in steps.values():
        if "JUMP_BACKWARD" in step.opname and "NO_INTERRUPT" not in step.opname:
            raises_at = step.offset if sys.version_info >= (3, 13) else step.argval - 2
            if is_guarded(step.argval) and not is_guarded(raises_at):
                yield steps[step.argval].positions.lineno
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from unguarded_turns(inner)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python 3.11 guards every turn of a loop")
def test_no_loop_lets_ctrl_c_skip_its_clean_up():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not any(map(path.is_relative_to, HOLD_NO_LOCKS))
        for line in unguarded_turns(compile(path.read_bytes(), path, "exec"))
    ]
    assert found == []


def test_the_exempt_files_exist():
    assert all(path.exists() for path in HOLD_NO_LOCKS)
