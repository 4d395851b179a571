"""Rewrites expressions so that a hook sees each operation first.

`a + b` becomes `hooks.binary(ADD, a, b) + hooks.take()`. A hook that leaves the work to Python hands both operands
back, so the operator runs in the user's own frame, on the same temporaries. One that has done the work hands back an
object that answers any operator with the result. Syntax that is not listed here runs as it is, behind a fence.
"""

import ast
import copy
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from pyws._fusion.rewrite.liveness import Names, reads_frame

Node = TypeVar("Node", bound=ast.AST)
HOOKS, GATE = "\0pyws hooks", "\0pyws gate"  # constants, which are replaced once the code is compiled


class Setting(NamedTuple):
    operators: Mapping[str, int]  # the hooks' numbers for them, by the names of their classes
    private: Names = frozenset()
    class_name: str = ""
    is_numpys: bool = False  # then no handler in this code is meant for a MemoryError


def changed(node: Node, **fields: Any) -> Node:
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def at(place: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, place)


def hook(place: ast.expr | ast.stmt, name: str, *arguments: Any, keywords: list[ast.keyword] | None = None) -> ast.Call:
    # On one line, as Python reports a method call at the line of its name.
    point = {"lineno": place.lineno, "end_lineno": place.lineno, "col_offset": 0, "end_col_offset": 0}
    method = ast.Attribute(ast.Constant(HOOKS, **point), name, ast.Load(), **point)  # type: ignore[arg-type]
    values = [each if isinstance(each, ast.expr) else at(place, ast.Constant(each)) for each in arguments]
    return at(place, ast.Call(method, values, keywords or []))


def pick(place: ast.expr, items: list[ast.expr], index: int) -> ast.expr:
    return at(place, ast.Subscript(at(place, ast.Tuple(items, ast.Load())), at(place, ast.Constant(index)), ast.Load()))


def is_literal(node: ast.AST | None) -> bool:
    if isinstance(node, ast.UnaryOp | ast.BinOp | ast.Tuple | ast.Slice):
        return all(is_literal(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
    return node is None or isinstance(node, ast.Constant)


def is_simple(node: ast.AST | None) -> bool:
    """Evaluating it runs no code."""
    return isinstance(node, ast.Name) or is_literal(node)


def pattern_of(target: ast.expr) -> Any:
    """How a target unpacks: None, or a tuple of such. With a star, the places of nested ones are not known."""
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    parts = tuple(pattern_of(each) for each in target.elts)
    return parts if any(each is not None for each in parts) else ()


def only_binds(target: ast.expr) -> bool:
    """Whether it is made of names alone, with a star in flat ones only."""
    parts = [each for each in ast.walk(target) if isinstance(each, ast.expr)]
    is_starred = any(isinstance(each, ast.Starred) for each in parts)
    is_plain = all(isinstance(each, ast.Name | ast.Tuple | ast.List | ast.Starred) for each in parts)
    return is_plain and not (is_starred and sum(isinstance(each, ast.Tuple | ast.List) for each in parts) > 1)


class Expressions:
    def __init__(self, setting: Setting, last_reads: set[ast.Name]) -> None:
        self.setting, self._last_reads = setting, last_reads

    def __call__(self, node: ast.expr) -> ast.expr:
        if is_literal(node):
            return node
        rewritten: ast.expr | None = getattr(self, f"_{type(node).__name__.lower()}", lambda _: None)(node)
        return rewritten or pick(node, [hook(node, "fence"), node], 1)

    def condition(self, node: ast.expr) -> ast.expr:
        """Its truth is about to be tested, and no more often than before."""
        if isinstance(node, ast.BoolOp):
            return changed(node, values=[self.condition(each) for each in node.values])
        if isinstance(node, ast.IfExp):
            return changed(node, **{name: self.condition(getattr(node, name)) for name in ("test", "body", "orelse")})
        is_boolean = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
        if is_literal(node) or is_boolean or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)):
            return self(node)
        return hook(node, "truth", self(node))

    def number(self, operator: ast.AST) -> int:
        return self.setting.operators[type(operator).__name__]

    def mangled(self, name: str) -> str:
        owner = self.setting.class_name.lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def is_private(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self.setting.private

    def counted(self, node: ast.expr) -> ast.expr:
        """For a hook that counts references. From Python 3.14, loading a local adds one only in some places."""
        return pick(node, [self(node)], 0) if self.is_private(node) and sys.version_info >= (3, 14) else self(node)

    def _name(self, node: ast.Name) -> ast.expr:
        if node not in self._last_reads:
            return node
        return pick(node, [node, at(node, ast.NamedExpr(changed(node, ctx=ast.Store()), hook(node, "dead", node)))], 0)

    def _binop(self, node: ast.BinOp) -> ast.expr:
        left = hook(node, "binary", self.number(node.op), self(node.left), self(node.right))
        return changed(node, left=left, right=hook(node, "take"))

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return changed(node, operand=self.condition(node.operand))
        return changed(node, operand=hook(node, "unary", self.number(node.op), self(node.operand)))

    def _compare(self, node: ast.Compare) -> ast.expr | None:
        if len(node.ops) > 1:
            return None
        operator, left, right = node.ops[0], self(node.left), self(node.comparators[0])
        if isinstance(operator, ast.Is | ast.IsNot):
            return changed(node, left=left, comparators=[right])
        seen = ("contains",) if isinstance(operator, ast.In | ast.NotIn) else ("binary", self.number(operator))
        return changed(node, left=hook(node, *seen, left, right), comparators=[hook(node, "take")])

    def _boolop(self, node: ast.BoolOp) -> ast.expr:
        return changed(node, values=[*map(self.condition, node.values[:-1]), self(node.values[-1])])

    def _ifexp(self, node: ast.IfExp) -> ast.expr:
        return changed(node, test=self.condition(node.test), body=self(node.body), orelse=self(node.orelse))

    def _namedexpr(self, node: ast.NamedExpr) -> ast.expr:
        value = self(node.value)
        return changed(node, value=value if self.is_private(node.target) else hook(node, "fenced", value))

    def _attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr == "append" and self.is_private(node.value):
            return changed(node, value=hook(node, "own_attribute", self.counted(node.value), node.attr))
        return changed(node, value=hook(node, "attribute", self(node.value), self.mangled(node.attr)))

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        return changed(node, value=hook(node, "item", self(node.value), self(node.slice)), slice=hook(node, "take"))

    def _slice(self, node: ast.Slice) -> ast.expr:
        return changed(node, **{name: self(value) for name, value in ast.iter_fields(node) if value})

    def _tuple(self, node: ast.Tuple | ast.List) -> ast.expr:
        return changed(node, elts=[self(each) for each in node.elts])

    _list = _tuple

    def _starred(self, node: ast.Starred) -> ast.expr:
        return changed(node, value=hook(node, "unpackable", self(node.value), ()))

    def _dict(self, node: ast.Dict) -> ast.expr | None:
        is_plain = all(key is not None and is_literal(key) for key in node.keys)
        return changed(node, values=[self(each) for each in node.values]) if is_plain else None

    def _set(self, node: ast.Set) -> ast.expr | None:
        return node if all(map(is_literal, node.elts)) else None

    def _lambda(self, node: ast.Lambda) -> ast.expr | None:
        return node if all(map(is_simple, [*node.args.defaults, *node.args.kw_defaults])) else None

    def _call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and len(node.args) == 1 and not node.keywords:
            generator = node.args[0]
            if isinstance(generator, ast.GeneratorExp) and (
                own := self.comprehension(generator, "shared_phases", elt=self(generator.elt))
            ):
                unseen = pick(node, [hook(node, "fence"), node], 1)
                seen = changed(node, args=[hook(node, "given_to", node.func, own)])
                return at(node, ast.IfExp(hook(node, "only_collects", node.func), seen, unseen))
        place = node
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            line = node.func.end_lineno  # where Python reports a method call
            start = max((node.func.end_col_offset or 0) - len(node.func.attr), 0)
            place = changed(node, lineno=line, col_offset=start)
        keywords = [
            changed(each, value=self(each.value) if each.arg else hook(each.value, "mapping", self(each.value)))
            for each in node.keywords
        ]
        arguments = [self(node.func), *map(self, node.args)]
        if len(node.args) == 1 and isinstance(node.args[0], ast.Starred):
            # A star that stands alone is unpacked in a way of its own, which from Python 3.14 asks for no length.
            arguments[1] = changed(node.args[0], value=hook(place, "packed", arguments[1]))
        if any(isinstance(each, ast.Starred) for each in node.args) or not all(each.arg for each in keywords):
            positional, named = ast.Starred(hook(place, "take"), ast.Load()), ast.keyword(None, hook(place, "take"))
            function = hook(place, "call_spread", *arguments, keywords=keywords)
            return changed(place, func=function, args=[at(place, positional)], keywords=[at(place, named)])
        return changed(
            place,
            func=hook(place, "call", *arguments, keywords=keywords),
            args=[hook(place, "take") for _ in node.args],
            keywords=[changed(each, value=hook(place, "take")) for each in keywords],
        )

    def comprehension(self, node: Node, phases: str = "named_phases", **parts: ast.expr) -> Node | None:
        """As a loop does, it keeps its original parts too, and can change over between the items of its first `for`."""
        generators: list[ast.comprehension] = vars(node)["generators"]
        if not all(only_binds(each.target) and not each.is_async for each in generators):
            return None
        if reads_frame(ast.walk(node)):  # it would find the two names below
            return None

        def either(rewritten: ast.expr, original: ast.expr) -> ast.expr:
            return at(original, ast.IfExp(at(original, ast.Name(".is_fused", ast.Load())), rewritten, original))

        def items_of(clause: ast.comprehension, way: str) -> ast.expr:
            return hook(clause.iter, way, self(clause.iter), pattern_of(clause.target))

        first = generators[0]
        names: list[ast.expr] = [at(first.iter, ast.Name(name, ast.Store())) for name in (".is_fused", ".items")]
        phase = at(first.iter, ast.Tuple(names, ast.Store()))
        clauses = [changed(first, target=phase, iter=items_of(first, phases), ifs=[])]
        for each in generators:
            items = changed(names[1], ctx=ast.Load()) if each is first else either(items_of(each, "iterate"), each.iter)
            clauses.append(changed(each, iter=items, ifs=[either(self.condition(test), test) for test in each.ifs]))
        return changed(node, generators=clauses, **{name: either(parts[name], vars(node)[name]) for name in parts})

    def _listcomp(self, node: ast.ListComp) -> ast.expr | None:
        return self.comprehension(node, elt=self(node.elt))

    def _setcomp(self, node: ast.SetComp) -> ast.expr | None:
        return self.comprehension(node, elt=hook(node.elt, "keyed", hook(node.elt, "key", self(node.elt))))

    def _dictcomp(self, node: ast.DictComp) -> ast.expr | None:
        if node.value is None:
            return None
        key = hook(node.key, "key", self(node.key))
        return self.comprehension(node, key=key, value=hook(node.value, "keyed", self(node.value)))
