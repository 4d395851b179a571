"""Rewrites statements. A loop keeps its original body too, and can change over between iterations."""

import ast
from collections.abc import Iterable

from pyws._fusion.rewrite.expressions import (
    Expressions,
    Setting,
    at,
    changed,
    hook,
    is_simple,
    only_binds,
    pattern_of,
)
from pyws._fusion.rewrite.liveness import Liveness, is_unpacked_generator

Block = list[ast.stmt]


def _fence(place: ast.stmt) -> ast.stmt:
    return at(place, ast.Expr(hook(place, "fence")))


def _then_fence(place: ast.stmt, body: Block) -> Block:
    """However the body is left."""
    return [at(place, ast.Try(body, [], [], [_fence(place)]))]


def _nothing(place: ast.stmt) -> ast.expr:
    """A target that takes an empty tuple, and so needs no name."""
    return at(place, ast.Tuple([], ast.Store()))


class Statements:
    def __init__(self, setting: Setting, liveness: Liveness) -> None:
        self._setting, self._liveness = setting, liveness
        self._expression = Expressions(setting, liveness.last_reads)

    def __call__(self, body: Iterable[ast.stmt]) -> Block:
        block: Block = []
        for node in body:
            rewritten: ast.stmt | Block | None = getattr(self, f"_{type(node).__name__.lower()}", lambda _: None)(node)
            block += [rewritten] if isinstance(rewritten, ast.stmt) else rewritten or [_fence(node), node]
            if not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
                block += [self._marked(node, name) for name in sorted(self._liveness.dead_after.get(node, ()))]
        return block

    @staticmethod
    def _marked(place: ast.stmt, name: str) -> ast.stmt:
        """The name may be unbound."""
        load, store = (at(place, ast.Name(name, context)) for context in (ast.Load(), ast.Store()))
        mark = at(place, ast.Assign([store], hook(place, "dead", load)))
        handler = at(place, ast.ExceptHandler(hook(place, "unbound"), None, [at(place, ast.Pass())]))
        return at(place, ast.Try([mark], [handler], [], []))

    def _pass(self, node: ast.stmt) -> ast.stmt:
        return node

    _break = _continue = _global = _nonlocal = _pass

    def _expr(self, node: ast.Expr | ast.Return) -> ast.stmt:
        return changed(node, value=node.value and self._expression(node.value))

    _return = _expr

    def _delete(self, node: ast.Delete) -> ast.stmt | None:
        return node if all(map(self._expression.is_private, node.targets)) else None

    def _functiondef(self, node: ast.FunctionDef) -> ast.stmt | None:
        annotations = [each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        evaluated = [*node.args.defaults, *node.args.kw_defaults, *annotations, node.returns]
        is_silent = all(map(is_simple, evaluated)) and not node.decorator_list
        return node if is_silent and node.name in self._setting.private else None

    def _escapes(self, target: ast.expr) -> bool:
        names = [each for each in ast.walk(target) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
        return not all(map(self._expression.is_private, names))

    def _target(self, node: ast.expr) -> ast.expr:
        expression = self._expression
        if isinstance(node, ast.Tuple | ast.List):
            return changed(node, elts=[self._target(each) for each in node.elts])
        if isinstance(node, ast.Attribute):
            return changed(node, value=hook(node, "fenced", expression(node.value)))
        if isinstance(node, ast.Subscript):
            is_local = expression.is_private(node.value)
            owner = hook(node, "target", expression.counted(node.value), expression(node.slice), is_local)
            return changed(node, value=owner, slice=hook(node, "take"))
        return node

    def _assign(self, node: ast.Assign) -> ast.stmt | None:
        patterns = [pattern for target in node.targets if (pattern := pattern_of(target)) is not None]
        is_starred = any(isinstance(each, ast.Starred) for target in node.targets for each in ast.walk(target))
        if (is_starred or any(patterns) or (patterns and len(node.targets) > 1)) and not all(
            map(only_binds, node.targets)
        ):
            return None
        if is_unpacked_generator(node) and not any(map(self._escapes, node.targets)):
            generator = self._expression.comprehension(node.value, elt=self._expression(vars(node.value)["elt"]))
            return changed(node, value=generator) if generator else None
        value = self._expression(node.value)
        if any(map(self._escapes, node.targets)):
            value = hook(node.value, "fenced", value)
        for pattern in patterns:
            value = hook(node.value, "unpackable", value, pattern)
        return self._maybe_masked(
            node, changed(node, value=value, targets=[self._target(each) for each in node.targets])
        )

    def _maybe_masked(self, node: ast.Assign, rewritten: ast.Assign) -> ast.stmt:
        """`a[mask] = b[mask]` can join a pass, which its halves cannot: their length is not known."""
        target, value = node.targets[0], node.value
        if len(node.targets) > 1 or not (isinstance(target, ast.Subscript) and isinstance(value, ast.Subscript)):
            return rewritten
        names = [each for each in (value.value, value.slice, target.value, target.slice) if isinstance(each, ast.Name)]
        if len(names) < 4 or names[1].id != names[3].id:
            return rewritten
        marks = [self._marked(node, each.id) for each in names if each in self._liveness.last_reads]
        return at(node, ast.If(hook(node, "copied", *names[:3]), marks or [at(node, ast.Pass())], [rewritten]))

    def _annassign(self, node: ast.AnnAssign) -> ast.stmt | None:
        """A function evaluates no annotation of a name."""
        if not self._expression.is_private(node.target):
            return None
        return changed(node, value=node.value and self._expression(node.value))

    def _augassign(self, node: ast.AugAssign) -> ast.stmt:
        expression, target = self._expression, node.target
        number, value = expression.number(node.op), expression(node.value)
        if isinstance(target, ast.Name):
            result = hook(node, "in_place", number, changed(target, ctx=ast.Load()), value)
            return at(
                node, ast.Assign([target], result if expression.is_private(target) else hook(node, "fenced", result))
            )
        if isinstance(target, ast.Attribute):
            place = hook(target, "read_attribute", expression(target.value), expression.mangled(target.attr))
            return at(node, ast.Expr(hook(node, "update_attribute", number, place, value)))
        assert isinstance(target, ast.Subscript)
        owner, key = expression(target.value), expression(target.slice)
        if is_simple(node.value):
            return at(node, ast.Expr(hook(node, "update_simply", number, owner, key, value)))
        return at(node, ast.Expr(hook(node, "update_item", number, hook(target, "read_item", owner, key), value)))

    def _if(self, node: ast.If) -> ast.stmt:
        return changed(node, test=self._expression.condition(node.test), body=self(node.body), orelse=self(node.orelse))

    def _assert(self, node: ast.Assert) -> ast.stmt:
        message = node.msg and hook(node.msg, "fenced", self._expression(node.msg))
        return changed(node, test=self._expression.condition(node.test), msg=message)

    def _with(self, node: ast.With) -> Block:
        if self._setting.is_numpys and list(map(ast.unparse, node.items)) == ["_no_nep50_warning()"]:
            return self(node.body)  # up to NumPy 2.1, in `mean` and `var`: it mutes only a migration aid that is off
        return [_fence(node), changed(node, body=_then_fence(node, self(node.body)))]

    def _try(self, node: ast.Try) -> Block:
        """The fences keep a MemoryError within the `try` of its line."""
        if self._setting.is_numpys and not node.finalbody:
            handlers = [changed(each, body=self(each.body)) for each in node.handlers]
            return [changed(node, body=self(node.body), handlers=handlers, orelse=self(node.orelse))]
        orelse = node.orelse and _then_fence(node, self(node.orelse))
        return [_fence(node), changed(node, body=_then_fence(node, self(node.body)), orelse=orelse)]

    def _switching(
        self, node: ast.For | ast.While, phases: ast.expr, target: ast.expr, bodies: list[Block]
    ) -> ast.stmt:
        """Each phase runs some iterations with one of the bodies."""
        fused, plain = (
            at(node, ast.For(target, hook(node, "take"), body, [at(node, ast.Continue())])) for body in bodies
        )
        body: Block = [at(node, ast.If(hook(node, "take"), [fused], [plain])), at(node, ast.Break())]
        return at(node, ast.For(_nothing(node), phases, body, self(node.orelse)))

    def _for(self, node: ast.For) -> ast.stmt | None:
        if not only_binds(node.target):
            return None
        iterable, pattern = self._expression(node.iter), pattern_of(node.target)
        phases = hook(node.iter, "phases", iterable, pattern, self._escapes(node.target))
        return self._switching(node, phases, node.target, [self(node.body), node.body])

    def _while(self, node: ast.While) -> ast.stmt:
        test = self._expression.condition(node.test)
        if node.orelse:
            return changed(node, test=test, body=self(node.body), orelse=self(node.orelse))
        bodies: list[Block] = [
            [
                at(node.test, ast.If(at(node.test, ast.UnaryOp(ast.Not(), each)), [at(node.test, ast.Break())], [])),
                *body,
            ]
            for each, body in ((test, self(node.body)), (node.test, node.body))
        ]
        return self._switching(node, hook(node, "endless_phases"), _nothing(node), bodies)
