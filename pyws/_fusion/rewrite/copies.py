"""Makes the rewritten copy of a function's code, or of a program's top level."""

import ast
import inspect
from types import CodeType
from typing import Any

from pyws._fusion.rewrite.expressions import GATE, HOOKS, Setting, at, changed, hook
from pyws._fusion.rewrite.liveness import Liveness, scope_of
from pyws._fusion.rewrite.source import NotRewritableError, definition_of, parse
from pyws._fusion.rewrite.statements import Block, Statements

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def linked(code: CodeType, hooks: object, gate: object) -> CodeType:
    """With these objects in place of the constants that stand for them."""

    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return linked(constant, hooks, gate)
        return {HOOKS: hooks, GATE: gate}.get(constant, constant) if isinstance(constant, str) else constant

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


class _Declarations(ast.NodeTransformer):
    """Takes `global` and `nonlocal` out of the body, as parts of that are written twice."""

    def __init__(self) -> None:
        self.found: Block = []

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self.found.append(node)
            return at(node, ast.Pass())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return node
        blocks = {name: getattr(node, name, None) for name in ("body", "orelse", "finalbody", "handlers", "cases")}
        return changed(
            node, **{name: list(map(self.visit, each)) for name, each in blocks.items() if type(each) is list}
        )


def _rewritten(body: Block, code: CodeType | None, setting: Setting) -> tuple[Block, Block]:
    """The declarations, and the rest."""
    declarations = _Declarations()
    body = [declarations.visit(each) for each in body]
    scope = scope_of(body, code.co_varnames + code.co_cellvars, code.co_cellvars) if code else scope_of(body, (), ())
    return declarations.found, Statements(setting._replace(private=scope.private), Liveness(body, scope.mortal))(body)


def copy_of(code: CodeType, namespace: dict[str, Any], setting: Setting, hooks: object, gate: object) -> CodeType:
    """The whole body runs inside `with gate:`. Raises NotRewritableError."""
    if code.co_flags & _SUSPENDING:
        raise NotRewritableError("generators and coroutines run unfused")
    try:
        definition, context = definition_of(code, namespace)
        if isinstance(definition, ast.Lambda):
            result = at(definition.body, ast.Return(definition.body))
            blank: Any = parse("def _(): pass").body[0]  # its fields depend on the version of Python
            definition = at(definition, changed(blank, name=code.co_name, args=definition.args, body=[result]))
        docstring = definition.body[: ast.get_docstring(definition, clean=False) is not None]
        declarations, body = _rewritten(definition.body, code, setting._replace(class_name=context.class_name))
        copied = context.compiled(changed(definition, body=[*docstring, *declarations, _gated(definition, body)]))
    except (RecursionError, SyntaxError) as error:
        raise NotRewritableError("it is nested too deeply") from error
    if copied.co_freevars != code.co_freevars:
        raise NotRewritableError("its copy would have another closure")
    return linked(copied, hooks, gate).replace(co_qualname=code.co_qualname)


def _gated(place: ast.stmt, body: Block) -> ast.stmt:
    return at(place, ast.With([ast.withitem(at(place, ast.Constant(GATE)))], body))


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def top_level(tree: ast.Module, setting: Setting) -> ast.Module:
    """Every name is a global here. Once it is compiled, it must be `linked`."""
    start = (ast.get_docstring(tree) is not None) + sum(map(_is_future, tree.body))
    if start == len(tree.body):
        return tree
    declarations, body = _rewritten(tree.body[start:], None, setting)
    return changed(tree, body=[*tree.body[:start], *declarations, _gated(tree.body[start], body)])


def cell_level(tree: ast.Module, setting: Setting) -> ast.Module:
    """The same, statement by statement. A last expression stays one, so that it is shown."""
    statements: Block = []
    for node in tree.body:
        declarations, body = _rewritten([node], None, setting)
        shown: Block = []
        if node is tree.body[-1] and isinstance(node, ast.Expr) and isinstance(body[0], ast.Expr):
            body, shown = (
                [changed(node, value=hook(node, "put", body[0].value))],
                [changed(node, value=hook(node, "take"))],
            )
        statements += [node] if _is_future(node) else [*declarations, _gated(node, body), *shown]
    return changed(tree, body=statements)
