"""Fuses a whole program, for `pyws run --fuse` and `%%pyws_fused`.

Top-level code is rewritten as it is compiled, and follows its calls. A function that other code calls, such as a
callback or a thread's, is armed: it gets the rewritten code as its own, for as long as that gains.
"""

import ast
import dis
import gc
import itertools
import sys
import time
import weakref
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from pyws._fusion import hooks
from pyws._fusion.calls import Entry
from pyws._fusion.following import is_library, may_be_armed
from pyws._fusion.record.operators import NUMBER_OF
from pyws._fusion.rewrite.copies import cell_level, linked, top_level
from pyws._fusion.rewrite.expressions import Setting
from pyws._fusion.rewrite.source import parse
from pyws._system.stacks import running_stacks
from pyws._system.ticker import Ticker

_SAMPLE_SECONDS = 0.01
_RUN_TO_SAMPLE = 100  # the least ratio of their times
_ARMING_SECONDS = 0.03  # for functions with loops, each time a thread or a process starts
_JUMP_BACKWARD = dis.opmap["JUMP_BACKWARD"]
main_modules: set[str] = set()
_functions: weakref.WeakKeyDictionary[CodeType, weakref.WeakSet[FunctionType]] = weakref.WeakKeyDictionary()


def with_hooks(code: CodeType) -> CodeType:
    return linked(code, hooks, Entry())


def fused_cell(tree: ast.Module) -> ast.Module:
    """Each statement is compiled on its own, and then needs `with_hooks`."""
    return cell_level(tree, Setting(NUMBER_OF))


def compile_fused(source: bytes, filename: str) -> CodeType | None:
    """None if it is wrong as it is, or nested too deeply for two bodies."""
    try:
        tree = top_level(parse(source, filename), Setting(NUMBER_OF))
        return with_hooks(compile(tree, filename, "exec", dont_inherit=True))
    except (RecursionError, SyntaxError, ValueError):
        return None


def _has_loop(code: CodeType) -> bool:
    return _JUMP_BACKWARD in code.co_code[::2]


def _users_functions() -> Iterator[FunctionType]:
    for module in list(sys.modules.values()):
        names = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if isinstance(names.get("__file__"), str) and not is_library(names["__file__"]):
            for thing in list(names.values()):
                members = list(vars(thing).values()) if issubclass(type(thing), type) else [thing]
                yield from (each for each in members if type(each) is FunctionType)


def arm_loops() -> None:
    """A loop that a new thread or process enters once would be over before a sample could help it."""
    until = time.thread_time() + _ARMING_SECONDS
    for function in _users_functions():
        if _has_loop(function.__code__) and may_be_armed(function.__code__, function.__globals__):
            Entry.arm(function)
            if time.thread_time() > until:
                return


def _arm(code: CodeType) -> None:
    if not _functions.get(code):
        found = [each for each in _users_functions() if each.__code__ is code] or gc.get_referrers(code)
        _functions[code] = weakref.WeakSet(each for each in found if type(each) is FunctionType)
    for function in list(_functions[code]):
        Entry.arm(function)


def _sample() -> float:
    started = time.thread_time()
    for code, namespace, _ in itertools.chain(*running_stacks().values()):
        if may_be_armed(code, namespace):
            _arm(code)
    return max(_SAMPLE_SECONDS, min(_RUN_TO_SAMPLE * (time.thread_time() - started), 1))


def start_sampling() -> Ticker:
    return Ticker(_sample, _SAMPLE_SECONDS)


def cover_imports() -> None:
    """The user's modules that loop at their top level, and the one that `-m` names."""
    get_code = SourceFileLoader.get_code

    def get_fused_code(loader: SourceFileLoader, name: Any) -> CodeType | None:
        try:
            code = get_code(loader, name)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        is_main = str(name).removesuffix(".__main__") in main_modules
        if code and (is_main or (_has_loop(code) and not is_library(loader.path))):
            return compile_fused(loader.get_data(loader.path), loader.path) or code
        return code

    SourceFileLoader.get_code = get_fused_code  # type: ignore[method-assign, assignment]
