"""Finds where a local variable is read for the last time. A pending value that only dead names hold is never stored."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Names = frozenset[str]
_NONE: Names = frozenset()
# A function that mentions one of these may read any of its variables.
_FRAME_READERS = frozenset(
    "locals vars dir eval exec breakpoint set_trace embed interact _getframe currentframe f_locals stack_data".split()
)
_CLOSURES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp


def _names(nodes: Iterable[ast.AST | None], context: type = ast.expr_context) -> Names:
    walked = (each for node in nodes if node for each in ast.walk(node))
    return frozenset(each.id for each in walked if isinstance(each, ast.Name) and isinstance(each.ctx, context))


def _bound_by(target: ast.AST) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return _NONE.union(*map(_bound_by, target.elts))
    return frozenset([target.id]) if isinstance(target, ast.Name) else _NONE


def _loads(node: ast.AST) -> Iterator[ast.Name]:
    """In the order of evaluation."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node
    children: Iterable[ast.AST | None] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Dict):
        children = [each for pair in zip(node.keys, node.values, strict=True) for each in pair]
    elif isinstance(node, ast.Assign):
        children = [node.value, *node.targets]
    elif isinstance(node, ast.AnnAssign):
        children = [node.value, node.target]
    for child in filter(None, children):
        yield from _loads(child)


class Scope(NamedTuple):
    private: Names  # only this frame can reach them
    mortal: Names  # those of them that nothing reads but the function's own syntax


def reads_frame(nodes: Iterable[ast.AST]) -> bool:
    return any((vars(node).get("id") or vars(node).get("attr")) in _FRAME_READERS for node in nodes)


def scope_of(body: list[ast.stmt], local_names: Iterable[str], cell_names: Iterable[str]) -> Scope:
    nodes = [node for statement in body for node in ast.walk(statement)]
    private = frozenset(local_names) - (_names(node for node in nodes if isinstance(node, _CLOSURES)) & set(cell_names))
    unpacked = {node.value for node in nodes if is_unpacked_generator(node) and isinstance(node, ast.Assign)}
    lazy = _names(node for node in nodes if isinstance(node, ast.GeneratorExp) and node not in unpacked)
    if reads_frame(nodes):
        return Scope(private, _NONE)
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}  # such as a docstring
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in unused]
    words = re.findall(r"\w+", " ".join(each for each in strings if isinstance(each, str)))
    bound_midway = _names(node.target for node in nodes if isinstance(node, ast.NamedExpr))
    return Scope(private, private - lazy - set(words) - bound_midway)


def is_unpacked_generator(node: ast.AST) -> bool:
    """`x, y = (... for ...)`, whose generator no other code gets."""
    return (
        isinstance(node, ast.Assign)
        and isinstance(node.value, ast.GeneratorExp)
        and all(
            isinstance(each, ast.Tuple) and all(isinstance(item, ast.Name) for item in each.elts)
            for each in node.targets
        )
    )


class _Exits(NamedTuple):
    """What is live where control may jump to."""

    raised: Names = _NONE
    broken: Names = _NONE
    continued: Names = _NONE


class Liveness:
    def __init__(self, body: list[ast.stmt], mortal: Names) -> None:
        self.mortal = mortal
        self._last_reads: dict[ast.stmt, list[ast.Name]] = {}
        self.dead_after: dict[ast.stmt, Names] = {}  # those that die in a statement, but not at one of its last reads
        self._block(body, _NONE, _Exits())
        self.last_reads = {name for names in self._last_reads.values() for name in names}

    def _block(self, body: list[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(body):
            after = live | exits.raised
            live = self._statement(statement, after, exits) | exits.raised
            bound = _NONE.union(*map(_bound_by, statement.targets)) if isinstance(statement, ast.Assign) else _NONE
            marked = {name.id for name in self._last_reads.get(statement, ())} - bound
            self.dead_after[statement] = ((live | bound) & self.mortal) - after - marked
        return live

    def _statement(self, node: ast.stmt, after: Names, exits: _Exits) -> Names:
        """Returns what is live before it."""
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return):
            return self._simple(node, exits.raised if isinstance(node, ast.Return) else after, exits)
        if isinstance(node, ast.If):
            return _names([node.test]) | self._block(node.body, after, exits) | self._block(node.orelse, after, exits)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, after, exits)
        if isinstance(node, ast.Break | ast.Continue):
            return exits.broken if isinstance(node, ast.Break) else exits.continued
        if isinstance(node, ast.With):  # it may swallow an exception
            return _names(node.items) | self._block(node.body, after, exits._replace(raised=after))
        everywhere = after | exits.broken | exits.continued
        if isinstance(node, ast.Try):
            everywhere |= _names([*node.handlers, *node.orelse, *node.finalbody])
            return self._block(node.body, everywhere, exits._replace(raised=everywhere))
        return _names([node]) | (everywhere if hasattr(node, "body") or hasattr(node, "cases") else after)

    def _loop(self, node: ast.For | ast.While, after: Names, exits: _Exits) -> Names:
        head = self._block(node.orelse, after, exits)
        head |= _names([node.target], ast.Load) if isinstance(node, ast.For) else _names([node.test])
        while True:
            inside = self._block(node.body, head, exits._replace(broken=after, continued=head))
            inside -= _bound_by(node.target) if isinstance(node, ast.For) else _NONE
            if inside <= head:
                return head | _names([node.iter]) if isinstance(node, ast.For) else head
            head |= inside

    def _simple(self, node: ast.stmt, after: Names, exits: _Exits) -> Names:
        targets = node.targets if isinstance(node, ast.Assign) else []
        if isinstance(node, ast.AnnAssign) and node.value:
            targets = [node.target]
        still_read = (after - (_NONE.union(*map(_bound_by, targets)) - _names(targets, ast.Load))) | exits.raised
        last = {name.id: name for name in _loads(node)}
        repeated = _names(each for each in ast.walk(node) if isinstance(each, (*_COMPREHENSIONS, ast.GeneratorExp)))
        self._last_reads[node] = [last[name] for name in (self.mortal & last.keys()) - still_read - repeated]
        return still_read | set(last) | (_bound_by(node.target) if isinstance(node, ast.AugAssign) else _NONE)
