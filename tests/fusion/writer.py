"""Writes random whole functions. Each line is tried on plain NumPy, so that most of them fit their operands."""

import random
import textwrap
import warnings

import numpy as np

from tests.fusion.comparing import defined, sample

PRELUDE = """
import types

shared = None

class Holder:
    def __init__(self, u):
        self.u, self.items = u, {"u": u}

    @property
    def twice(self):
        return self.u * 2

    def mix(self, other):
        self.u = self.u * 0.5 + other
        return self.u

    def __add__(self, number):
        return Holder(self.u + number)

def blend(one, other=1):
    mean = (one + other) / 2
    return mean * mean - one

def each(array):
    yield array
    array[...] = 1
    yield array
"""
# Code with no source cannot be followed.
UNSEEN = {"poke": eval("lambda array: array.__setitem__(..., array[::-1] * 2)"), "peek": eval("lambda a: a.copy()")}
SHAPES = [(301,), (40, 9), (13, 41), (17, 17), (6, 21, 3), (3, 11, 20), (12, 10, 14), (70, 1), (2, 700)]
DTYPES = ["f8"] * 6 + ["f4"] * 3 + ["i8", "i4", "u1", "?", "c16"]
SCALARS = ["2", "-1", "0.5", "3.25", "True", "np.float32(1.5)", "np.int16(3)", "np.array(2.0)", "300", "1j", "0"]
PARTS = [":", ":", "1:", ":-1", "::-1", "::2", "1:-1", "0", "-1", "2:", ":-2", "None", "1:2"]
EXPRESSIONS = [
    *["({x} + {y})", "({x} - {y})", "({x} * {y})", "({y} * {x})", "({y} / {x})"] * 4,
    *["{x}[{key}]", "{x}[..., {part}]", "np.roll({x}, {shift}, {axis})", "({x}[1:] - {x}[:-1])"] * 2,
    *["{x}.sum({axis})", "{x}.sum({axis}, keepdims=True)", "{x}.mean({axis}, keepdims=True)", "{x}.sum()"] * 2,
    *"""({x} < {y}); ({x} == {y}); ({x} // {y}); ({x} & {y}); ({x} ** 2); ({x} ** {y}); (-{x}); abs({x}); np.sqrt({x})
    np.exp({x}); np.tanh({x}); np.arctan2({x}, {y}); np.isnan({x}); {x}.copy(); np.copy({x}); np.asarray({x}); {x}.T
    np.where({x} > 0, {x}, {y}); np.clip({x}, -1, 2); {x}.astype('{dtype}'); {x}.real; {x}.imag; np.conj({x})
    np.roll({x}, {shift}); np.roll({x}, ({shift}, 1), (0, -1)); np.pad({x}, 1); np.pad({x}, (2, 1), '{mode}')
    np.concatenate([{x}, {y}], {axis}); np.stack([{x}, {x} * 2], {axis}); np.array([{x}, {x}]); np.zeros_like({x})
    np.ones({x}.shape); np.zeros({x}.shape, '{dtype}'); np.full_like({x}, 3); {x}.ravel(); {x}.reshape(-1, 1)
    np.flip({x}, {axis}); np.moveaxis({x}, 0, -1); np.squeeze({x}); np.expand_dims({x}, {axis}); np.diff({x}, 1, {axis})
    np.broadcast_to({x}, (2, *{x}.shape)); ({x}.max({axis}) + 0); (np.min({x}) + 0); {x}.any({axis}); {x}.prod({axis})
    np.var({x}, {axis}); {x}.std(); np.linalg.norm({x}, axis={axis}); {x}.argmin({axis}); np.argmax({x}, {axis})
    np.count_nonzero({x}); np.nansum({x}, {axis}); np.nanmean({x}); np.round({x}, 1); np.nan_to_num({x})
    np.gradient({x}, axis={axis}); np.select([{x} < 0, {x} < 1], [{y}, 0.5], 2.0); np.sign({x}); np.cumsum({x}, {axis})
    {x}[{x} > 0]; {x}[np.array([0, 0])]; np.sort({x}); blend({x}, {y}); blend({x}); peek({x}); holder.twice
    holder.u; holder.items['u']; (holder + 1).u; shared; inner({x}); (lambda v: v * 3)({x})
    sum({x} * k for k in (1, 2)); tuple({x} * k for k in (1, 2))[1]; {x}[{x}.any(-1)]; sum([{x}, {y}, {x}])
    [{x} + k for k in range(3)][1]; ({x} if len({x}) > 9 else {y}); {x}.sum((0, 1)); np.multiply.outer({x}[0], {x}[-1])
    """.replace("\n", ";").split(";")[:-1],
]
STATEMENTS = [
    *["{new} = {e}"] * 12,
    *["{v} = {e}", "{v} += {f}", "{v}[{key}] = {f}", "{v}[{key}] {op}= {f}", "{v}[..., {part}] = {f}"] * 2,
    *["{v} {op}= {f}", "{v}[{v} > 0] = {s}", "{v}[{v} < 1] {op}= {s}", "{v}[1:] = {v}[:-1]", "{v}[:-1] += {v}[1:]"],
    *[
        "np.add({e}, {s}, out={v})",
        "np.copyto({v}, {f}, where={v} > 0)",
        "np.divide({s}, {v}, out={v}, where={v} != 0)",
    ],
    *[
        "{v}.fill(2)",
        "poke({v})",
        "poke(holder.u)",
        "holder.u = {e}",
        "holder.u += {f}",
        "holder.mix({f})",
        "shared = {e}",
    ],
    *["holder.items['u'] = {e}", "holder.items['u'][{key}] *= {s}", "kept.append({e})", "{new}, {v} = {v}, {e}"],
    "for k in range(3):\n    {v} = {v} * 0.5 + {f}",
    "for k in range(2):\n    {v}[{key}] += k\n    kept.append({e})",
    "for k in range(3):\n    if k == 1:\n        continue\n    {v} = {v} - np.roll({v}, k + 1, 0)",
    "for row in each({v}):\n    kept.append(row * 2)",
    "{new} = np.zeros_like({v})\nfor k in range({v}.shape[-1] % 5):\n    {new}[..., k] = {v}[..., k - 1] * k",
    "k = 0\nwhile k < 2:\n    k += 1\n    {v} = {e} if k == 3 else {v} + 1",
    "try:\n    {v} += 1\n    {v} = {v} * 2\n    {v} = {v} + np.ones(999)\nexcept ValueError:\n    kept.append({v})",
    "with np.errstate(all='ignore'):\n    {new} = {e}",
    "{new} = np.exp({v} - {v}.max(-1, keepdims=True))\n{new} = {new} / {new}.sum(-1, keepdims=True)",
    "if ({e}).sum() > 0:\n    {v} = {v} + 1",
    "kept.append((type({v}) is np.ndarray, {v} is holder.u, {v}.shape, {v}.strides))",
]
HEAD = """
def program(a, b, c, holder, kept):
    global shared
    def inner(v):
        return v - c.flat[0]
"""


def arguments(seed, namespace):
    """The third may be another view of the first."""
    rng = random.Random(seed)
    shape = rng.choice(SHAPES)
    a, b, c, namespace["shared"] = (sample(rng.choice(DTYPES), shape, seed + each) for each in range(4))
    b = np.asfortranarray(b) if rng.random() < 0.15 else b
    return a, b, rng.choice([c, c, a[::-1], a]), namespace["Holder"](rng.choice([a, b, c])), []


class Writer:
    def __init__(self, seed):
        self.seed, self.rng, self.names, self.lines = seed, random.Random(seed), ["a", "b"], []

    def fields(self, text, depth):
        choose = self.rng.choice
        return {
            "key": ", ".join(choose(PARTS) for _ in range(choose([1, 1, 2, 2, 3]))),
            "part": choose(PARTS),
            "axis": choose([0, -1, -1, 1]),
            "shift": choose([1, -1, 2, 5]),
            "dtype": choose(DTYPES),
            "mode": choose(["edge", "wrap", "reflect", "symmetric"]),
            "op": choose("+-*/"),
            "s": choose(SCALARS),
            **{name: self.expression(depth) for name in "xe" if f"{{{name}}}" in text},
            **{
                name: choose([self.expression(depth)] * 2 + [choose(SCALARS)]) for name in "yf" if f"{{{name}}}" in text
            },
        }

    def expression(self, depth):
        if not depth or self.rng.random() < 0.2:
            return self.rng.choice([*self.names, *self.names[-2:], "c"])
        text = self.rng.choice(EXPRESSIONS).strip()
        return text.format(**self.fields(text, depth - 1))

    def source(self, lines, results):
        return PRELUDE + HEAD + textwrap.indent("\n".join([*lines, f"return {', '.join(results)},"]), "    ") + "\n"

    def runs(self, lines, names):
        namespace = dict(self.prelude)
        body = textwrap.indent("\n".join([*lines, f"return {', '.join(names)}"]), "    ")
        exec(HEAD + body, namespace)
        try:
            values = namespace["program"](*arguments(self.seed, namespace))
        except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
            return False
        return all(isinstance(each, np.ndarray) and each.ndim and 0 < each.size < 30_000 for each in values)

    def program(self):
        self.prelude = defined(PRELUDE, **UNSEEN)
        for _ in range(self.rng.choice([6, 14, 30])):
            text, new = self.rng.choice(STATEMENTS), f"v{len(self.names)}"
            line = text.format(new=new, v=self.rng.choice(self.names), **self.fields(text, 2))
            names = self.names + [new] * ("{new}" in text)
            with warnings.catch_warnings(action="ignore"):
                if self.runs([*self.lines, line], names):
                    self.lines, self.names = [*self.lines, line], names
        results = [self.names[-1], *self.rng.sample(self.names, self.rng.choice([0, 1, 2]))]
        return self.source(self.lines, results)
