"""Python's operators. Rewritten code names one by its place in this table."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Operator(NamedTuple):
    syntax: str  # the name of its class in `ast`
    symbol: str
    method: str  # without the underscores
    ufunc: np.ufunc | None
    reuses_temporaries: bool = False  # NumPy may compute the result into an operand

    @property
    def in_place(self) -> Callable[[Any, Any], Any] | None:
        return getattr(operator, f"__i{self.method}__", None)


OPERATORS = (
    Operator("Add", "+", "add", np.add, True),
    Operator("Sub", "-", "sub", np.subtract, True),
    Operator("Mult", "*", "mul", np.multiply, True),
    Operator("Div", "/", "truediv", np.divide, True),
    Operator("FloorDiv", "//", "floordiv", np.floor_divide, True),
    Operator("Mod", "%", "mod", np.remainder, True),
    Operator("Pow", "** or pow()", "pow", np.power, True),
    Operator("LShift", "<<", "lshift", np.left_shift, True),
    Operator("RShift", ">>", "rshift", np.right_shift, True),
    Operator("BitAnd", "&", "and", np.bitwise_and, True),
    Operator("BitOr", "|", "or", np.bitwise_or, True),
    Operator("BitXor", "^", "xor", np.bitwise_xor, True),
    Operator("MatMult", "@", "matmul", None),
    Operator("Lt", "<", "lt", np.less),
    Operator("LtE", "<=", "le", np.less_equal),
    Operator("Gt", ">", "gt", np.greater),
    Operator("GtE", ">=", "ge", np.greater_equal),
    Operator("Eq", "==", "eq", np.equal),
    Operator("NotEq", "!=", "ne", np.not_equal),
    Operator("USub", "-", "neg", np.negative),
    Operator("UAdd", "+", "pos", np.positive),
    Operator("Invert", "~", "invert", np.invert),
)
NUMBER_OF = {each.syntax: number for number, each in enumerate(OPERATORS)}
