"""The source of a function or class, with all that it needs in order to run in a cell."""

import ast
import dis
import inspect
import linecache
import os
import re
import sys
import textwrap
from contextlib import suppress
from types import CodeType
from typing import Any


def source_of(*things: Any, alone: bool = False) -> str:
    """`things` come from one module. `alone` leaves out what they use, and allows methods."""
    if alone or inspect.ismodule(things[0]):
        return "\n\n\n".join(textwrap.dedent(inspect.getsource(t)).strip() for t in things)
    text = inspect.getsource(sys.modules[things[0].__module__])
    statements = ast.parse(text).body
    wanted = {thing.__name__ for thing in things}
    chosen: list[ast.stmt] = []
    while more := [s for s in statements if s not in chosen and _defines(s) & wanted]:
        chosen += more
        wanted |= {name for statement in more for name in _uses(statement)}
    lines, source, gap = text.splitlines(), "", ""
    for statement in sorted(chosen, key=lambda s: s.lineno):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if _bound(alias) in wanted]
            source += ast.unparse(statement) + "\n"
        else:
            decorators = getattr(statement, "decorator_list", [])
            first = min(node.lineno for node in [statement, *decorators]) - 1
            while first and lines[first - 1].startswith("#"):
                first -= 1
            after = "\n\n" if hasattr(statement, "name") else "\n"
            body = "\n".join(lines[first : statement.end_lineno])
            source, gap = f"{source}{max(gap, after)}{body}\n", after
    return source.strip()


def source_in_cells(answer: Any) -> str:
    """The cell that defined a learner's function, after the texts and functions that it uses."""
    function = inspect.unwrap(getattr(answer, "func", answer))
    if not inspect.isfunction(function):
        return f"# {answer!r}"
    file = function.__code__.co_filename
    try:
        is_a_cell = function.__module__ == "__main__" and not os.path.exists(file)
        own = "".join(linecache.getlines(file)) if is_a_cell else inspect.getsource(function)
    except OSError:
        return f"# The source of {function.__name__} could not be read."
    parts, seen = [own.strip()], set()
    for user in (users := [function]):
        for name in _globals_of(user.__code__):
            value = user.__globals__.get(name)
            if name in seen or re.search(rf"(?m)^(async )?(def )?{name}\b\s*[=(:]", own):
                continue
            seen.add(name)
            if isinstance(value, str | int | float) or hasattr(value, "registered_client"):
                script = getattr(value, "script", None)
                parts.append(
                    f"{name} = " + (f"r.register_script({script!r})" if script else repr(value))
                )
            elif inspect.isfunction(value) and value.__globals__ is user.__globals__:
                users.append(value)
                with suppress(OSError):
                    parts.append(textwrap.dedent(inspect.getsource(value)).strip())
    return "\n\n\n".join([*parts[:0:-1], parts[0]])


def _globals_of(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return own + [
        n for inner in code.co_consts if isinstance(inner, CodeType) for n in _globals_of(inner)
    ]


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _defines(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return set(map(_bound, names))
        case ast.Assign() | ast.AnnAssign():
            return _names(statement, ast.Store)
    return set()


def _uses(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef):
        parts = [*statement.body, *statement.bases, *statement.decorator_list]
        return {name for part in parts for name in _uses(part)}  # type: ignore[arg-type]
    parameters = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
    return _names(statement, ast.Load) - _names(statement, ast.Store) - parameters


def _names(tree: ast.AST, use: type) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}
