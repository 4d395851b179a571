"""Finds a function's syntax tree. Source is trusted only if it compiles to the function's own code object."""

import __future__

import ast
import dis
import functools
import gc
import inspect
import itertools
import linecache
import re
import tokenize
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
Block = tuple[str, int, str]  # a function's name, first line and text, in types that any release can unpickle


class NotRewritableError(Exception):
    """Its text says why, for `explain`."""


_NAME_LOAD = re.compile("LOAD_(FAST|GLOBAL|DEREF|NAME)")
_received: dict[tuple[str, int], dict[str, None]] = {}


def receive(blocks: tuple[Block, ...]) -> None:
    for name, first_line, text in blocks:
        _received.setdefault((name, first_line), {})[text] = None


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def block_of(code: CodeType, namespace: dict[str, Any]) -> Block | None:
    """A lambda has no block of its own, so it gets its whole file."""
    is_sent = code.co_filename == "<dynamic-code>"  # as cloudpickle names it
    lines = linecache.getlines(str(namespace.get("__file__")) if is_sent else code.co_filename, namespace)
    if len(lines) < code.co_firstlineno:
        return None
    if code.co_name == "<lambda>":
        return code.co_name, code.co_firstlineno, "".join(lines)
    try:
        own = inspect.getblock(lines[code.co_firstlineno - 1 :])
    except (tokenize.TokenError, SyntaxError):
        return None
    before = "\n" * (code.co_firstlineno - 1)
    is_indented = own and own[0][:1] in " \t"
    return code.co_name, code.co_firstlineno, ("if 1:" if is_indented else "") + before + "".join(own)


def blocks_around(function: Any) -> tuple[Block, ...]:
    """The source of what the function reaches in `__main__`, which another process may not find in a file."""
    blocks, waiting, seen = set(), [function], set()
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, property | staticmethod | classmethod) or hasattr(type(thing), "explain"):
            waiting.append(thing.fget if isinstance(thing, property) else getattr(thing, "__wrapped__", None))
        elif isinstance(thing, type) and thing.__module__ == "__main__":
            waiting += [*vars(thing).values(), *thing.__bases__]
        elif isinstance(thing, FunctionType) and thing.__module__ == "__main__":
            for code in nested_codes(thing.__code__):
                received = _received.get((code.co_name, code.co_firstlineno), ())
                blocks |= {
                    block_of(code, thing.__globals__),
                    *((code.co_name, code.co_firstlineno, each) for each in received),
                }
                waiting += [thing.__globals__.get(name) for name in code.co_names]
            waiting += gc.get_referents(*thing.__closure__ or ())
    return tuple(sorted(filter(None, blocks)))


def parse(text: str | bytes, filename: str = "<unknown>") -> ast.Module:
    try:
        return ast.parse(text, filename)
    except SystemError:  # early builds of Python 3.11 fail if a garbage collection lets another parse in between
        return parse(text, filename)


_parsed = functools.lru_cache(4)(parse)


def _definitions(code: CodeType, text: str) -> Iterator[Definition]:
    for node in ast.walk(_parsed(text)):
        if isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno):
            yield node
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            yield node
            return


def _imported_names(code: CodeType) -> set[str]:
    """A call on a name compiles to a method load, unless the module imports that name."""
    loaded, with_methods = set(), set()
    for each in nested_codes(code):
        instructions = [one for one in dis.get_instructions(each) if one.opname != "EXTENDED_ARG"]
        for load, use in itertools.pairwise(instructions):
            name = load.argval[-1] if isinstance(load.argval, tuple) and load.argval else load.argval
            if use.opname in ("LOAD_ATTR", "LOAD_METHOD") and _NAME_LOAD.search(load.opname):
                loaded.add(name)
                if use.opname == "LOAD_METHOD" or "NULL|self" in use.argrepr:
                    with_methods.add(name)
    return loaded - with_methods


class Context:
    """The classes and functions around a definition, as far as they affect its code."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        parts = code.co_qualname.split(".")
        self.scopes = [
            (name, following != "<locals>" and not name.startswith("<"))
            for name, following in itertools.pairwise(parts)
            if name != "<locals>"
        ]
        self.class_name = next((name for name, is_class in reversed(self.scopes) if is_class), "")
        self._imported = _imported_names(code)

    def compiled(self, definition: Definition) -> CodeType:
        node: ast.stmt = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
        inner = [ast.copy_location(node, definition)]
        for name, is_class in reversed(self.scopes):
            parameters = ", ".join(self.code.co_freevars)
            outer: Any = parse("class _: pass" if is_class else f"def _({parameters}): pass").body[0]
            outer.name, outer.body, inner = name, inner, [outer]
        imports = parse("\n".join(f"import {name}" for name in self._imported)).body
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        found: CodeType = compile(
            ast.Module([*imports, *inner], []), self.code.co_filename, "exec", flags, dont_inherit=True
        )
        for name in [*(name for name, _ in self.scopes), self.code.co_name]:
            found = [each for each in found.co_consts if isinstance(each, CodeType) and each.co_name == name][-1]
        return found


def definition_of(code: CodeType, namespace: dict[str, Any]) -> tuple[Definition, Context]:
    block = block_of(code, namespace)
    texts = [*_received.get((code.co_name, code.co_firstlineno), ()), *([block[2]] if block else [])]
    if not texts:
        raise NotRewritableError("its source is not available")
    context = Context(code)
    for text in texts:
        try:
            for definition in _definitions(code, text):
                if context.compiled(definition) == code:
                    return definition, context
        except (SyntaxError, IndexError, ValueError):
            continue
    raise NotRewritableError("its source does not match its code")
