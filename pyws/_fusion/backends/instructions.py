"""LLVM's text for each operation whose bits IEEE 754 or integer arithmetic fixes. All others stay NumPy's loops.

A formula is one instruction to a line, and the last gives the result. In it, `{a}`, `{b}` and `{c}` are the inputs,
`{0}`, `{1}` and so on the earlier lines, `{T}` the vector type of the last input, `{R}` that of the result, `{M}` a
vector of bits, `{t}` the suffix of an intrinsic, and `{one}` and `{inf}` constants. Booleans are bytes, as in memory.
"""

from pyws._fusion.backends.loop import Operation, Type, size_of

_ZERO = "zeroinitializer"
_COMPARISONS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor"}


def _intrinsic(name: str) -> str:
    return f"call {{T}} @llvm.{name}.{{t}}({{T}} {{a}})"


def _as_boolean(*lines: str) -> tuple[str, ...]:
    return (*lines, f"zext {{M}} {{{len(lines) - 1}}} to {{R}}")


def _extreme(comparison: str) -> tuple[str, ...]:
    """A NaN on either side is the result."""
    return (
        f"fcmp {comparison} {{T}} {{a}}, {{b}}",
        "select {M} {0}, {T} {a}, {T} {b}",
        "fcmp uno {T} {a}, {a}",
        "select {M} {2}, {T} {a}, {T} {1}",
    )


def _clip(below: str, above: str) -> tuple[str, ...]:
    return (
        f"{below} {{T}} {{a}}, {{b}}",
        "select {M} {0}, {T} {b}, {T} {a}",
        f"{above} {{T}} {{1}}, {{c}}",
        "select {M} {2}, {T} {c}, {T} {1}",
    )


_FLOAT: dict[str, tuple[str, ...]] = {
    "add": ("fadd {T} {a}, {b}",),
    "subtract": ("fsub {T} {a}, {b}",),
    "multiply": ("fmul {T} {a}, {b}",),
    "divide": ("fdiv {T} {a}, {b}",),
    "square": ("fmul {T} {a}, {a}",),
    "reciprocal": ("fdiv {T} {one}, {a}",),
    "negative": ("fneg {T} {a}",),
    "sqrt": (_intrinsic("sqrt"),),
    "absolute": (_intrinsic("fabs"),),
    "fabs": (_intrinsic("fabs"),),
    "copysign": ("call {T} @llvm.copysign.{t}({T} {a}, {T} {b})",),
    "maximum": _extreme("ogt"),
    "minimum": _extreme("olt"),
    "clip": _clip("fcmp olt", "fcmp ogt"),
    "clip_ties": _clip("fcmp ole", "fcmp oge"),
    "sign": (
        "call {T} @llvm.copysign.{t}({T} {one}, {T} {a})",
        f"fcmp oeq {{T}} {{a}}, {_ZERO}",
        f"select {{M}} {{1}}, {{T}} {_ZERO}, {{T}} {{0}}",
        "fcmp uno {T} {a}, {a}",
        "select {M} {3}, {T} {a}, {T} {2}",
    ),
    "equal": _as_boolean("fcmp oeq {T} {a}, {b}"),
    "not_equal": _as_boolean("fcmp une {T} {a}, {b}"),
    "isnan": _as_boolean("fcmp uno {T} {a}, {a}"),
    "isinf": _as_boolean(_intrinsic("fabs"), "fcmp oeq {T} {0}, {inf}"),
    "isfinite": _as_boolean(_intrinsic("fabs"), "fcmp one {T} {0}, {inf}"),
    **{name: _as_boolean(f"fcmp o{code} {{T}} {{a}}, {{b}}") for name, code in _COMPARISONS.items()},
}
# Without an instruction for these, LLVM would call the C library.
ROUNDINGS = {name: (_intrinsic(name),) for name in ("floor", "ceil", "trunc", "rint")}


def _integer(sign: str) -> dict[str, tuple[str, ...]]:
    return {
        "add": ("add {T} {a}, {b}",),
        "subtract": ("sub {T} {a}, {b}",),
        "multiply": ("mul {T} {a}, {b}",),
        "square": ("mul {T} {a}, {a}",),
        "negative": (f"sub {{T}} {_ZERO}, {{a}}",),
        "absolute": (
            f"sub {{T}} {_ZERO}, {{a}}",
            f"icmp {sign}lt {{T}} {{a}}, {_ZERO}",
            "select {M} {1}, {T} {0}, {T} {a}",
        ),
        "invert": (f"sub {{T}} {_ZERO}, {{a}}", "sub {T} {0}, {one}"),
        "clip": _clip(f"icmp {sign}lt", f"icmp {sign}gt"),
        "bitwise_and": ("and {T} {a}, {b}",),
        "bitwise_or": ("or {T} {a}, {b}",),
        "bitwise_xor": ("xor {T} {a}, {b}",),
        "maximum": (f"icmp {sign}gt {{T}} {{a}}, {{b}}", "select {M} {0}, {T} {a}, {T} {b}"),
        "minimum": (f"icmp {sign}lt {{T}} {{a}}, {{b}}", "select {M} {0}, {T} {a}, {T} {b}"),
        "equal": _as_boolean("icmp eq {T} {a}, {b}"),
        "not_equal": _as_boolean("icmp ne {T} {a}, {b}"),
        **{name: _as_boolean(f"icmp {sign}{code} {{T}} {{a}}, {{b}}") for name, code in _COMPARISONS.items()},
    }


_TRUTHS = f"icmp ne {{T}} {{a}}, {_ZERO}", f"icmp ne {{T}} {{b}}, {_ZERO}"
_BOOLEAN = {name: _as_boolean(*_TRUTHS, f"{code} {{M}} {{0}}, {{1}}") for name, code in _LOGICAL.items()}
_BOOLEAN |= {name.replace("logical", "bitwise"): _BOOLEAN[name] for name in _LOGICAL}
_BOOLEAN |= dict.fromkeys(("invert", "logical_not"), _as_boolean(f"icmp eq {{T}} {{a}}, {_ZERO}"))
_BY_KIND = {"f": _FLOAT | ROUNDINGS, "i": _integer("s"), "u": _integer("u"), "b": _BOOLEAN}


def has_vectors(type_: Type) -> bool:
    return type_[0] != "c" and type_ != "f2"


def _cast(source: Type, target: Type) -> tuple[str, ...] | None:
    grows = size_of(target) > size_of(source)
    if target == "b1":
        return _as_boolean(f"{'fcmp une' if source[0] == 'f' else 'icmp ne'} {{T}} {{a}}, {_ZERO}")
    if source == "b1":
        return _TRUTHS[0], f"select {{M}} {{0}}, {{R}} {{one_of_result}}, {{R}} {_ZERO}"
    if source[0] == "f":
        # LLVM leaves a conversion to an integer undefined out of range.
        return (f"{'fpext' if grows else 'fptrunc'} {{T}} {{a}} to {{R}}",) if target[0] == "f" else None
    if target[0] == "f":
        # Its sequences for unsigned and for 64-bit numbers may round twice or raise flags.
        if source in ("u1", "u2"):
            return "zext {T} {a} to <{lanes} x i32>", "sitofp <{lanes} x i32> {0} to {R}"
        return ("sitofp {T} {a} to {R}",) if source[0] == "i" else None
    widening = "sext" if source[0] == "i" else "zext"
    return (
        f"{widening if grows else 'trunc' if size_of(target) < size_of(source) else 'bitcast'} {{T}} {{a}} to {{R}}",
    )


def formula(operation: Operation) -> tuple[str, ...] | None:
    if not operation.is_exact or not all(map(has_vectors, (*operation.inputs, operation.output))):
        return None
    if operation.name == "where":
        return f"icmp ne <{{lanes}} x i8> {{a}}, {_ZERO}", "select {M} {0}, {T} {b}, {T} {c}"
    if operation.name == "cast":
        return _cast(operation.inputs[0], operation.output)
    if operation.name in ("copy", "positive"):
        return ("bitcast {T} {a} to {R}",)
    return _BY_KIND[operation.inputs[0][0]].get(operation.name) if len(set(operation.inputs)) == 1 else None
