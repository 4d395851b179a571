"""The form that both back ends take. A loop holds no address, size or scalar, so one serves many calls."""

import functools
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from pyws._fusion.backends.kernels import KERNELS

# A type is spelt as in NumPy's `dtype.str`, without the byte order: "f8", "b1", "c16".
Type = str


def size_of(type_: Type) -> int:
    return int(type_[1:])


@dataclass(frozen=True, eq=False)
class Operation:
    """An element-wise function for certain types, with an inner loop in the form of NumPy's."""

    name: str
    inputs: tuple[Type, ...]
    output: Type
    function: int
    data: int = 0
    is_exact: bool = True  # IEEE 754 or integer arithmetic fixes its bits, so any loop gives the same

    def __repr__(self) -> str:
        return f"{self.name}.{self.output}"


@functools.cache
def copying(type_: Type) -> Operation:
    return Operation("copy", (type_,), type_, KERNELS[f"copy_{size_of(type_)}"])


@functools.cache
def selecting(type_: Type) -> Operation:
    return Operation("where", ("b1", type_, type_), type_, KERNELS[f"where_{size_of(type_)}"])


@functools.cache
def copying_where(type_: Type) -> Operation:
    return Operation("copy_where", (type_, "b1"), type_, KERNELS[f"copy_where_{size_of(type_)}"])


@functools.cache
def casting(source: Type, target: Type) -> Operation | None:
    kernel = KERNELS.get(f"{source}_to_{target}")
    return Operation("cast", (source,), target, kernel) if kernel else None


class Access(Enum):
    """How a stream moves along the innermost axis."""

    REPEATED = "repeated"
    CONTIGUOUS = "contiguous"
    STRIDED = "strided"


class Stream(NamedTuple):
    """Memory that a loop reads or writes, one element for each point."""

    type: Type
    access: Access
    stride: int = 0  # in elements, for a strided stream whose stride is small and so part of the loop; else 0


class Kind(Enum):
    LOAD = "load"
    APPLY = "apply"
    STORE = "store"
    STORE_WHERE = "store_where"  # the inputs are a value and a mask
    ACCUMULATE = "accumulate"  # stream = operation(stream, input), point after point


class Step(NamedTuple):
    kind: Kind
    type: Type
    inputs: tuple[int, ...] = ()  # earlier steps
    operation: Operation | None = None
    stream: int = -1


class Loop(NamedTuple):
    """What is done at each point. Every load sees memory as it was before the loop."""

    streams: tuple[Stream, ...]
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        lines = [f"stream {number}: {each.type} {each.access.value}" for number, each in enumerate(self.streams)]
        for number, step in enumerate(self.steps):
            words = [step.kind.value, step.operation, *(f"%{each}" for each in step.inputs)]
            words.append(f"stream {step.stream}" if step.stream >= 0 else None)
            lines.append(f"%{number} = {' '.join(str(word) for word in words if word)}")
        return "\n".join(lines)

    def late_steps(self) -> set[int]:
        """The writes that cannot be done twice. They wait until a tile is known to need no second run."""
        loaded = {step.stream for step in self.steps if step.kind is Kind.LOAD}
        return {
            number
            for number, step in enumerate(self.steps)
            if step.kind in (Kind.STORE_WHERE, Kind.ACCUMULATE) or (step.kind is Kind.STORE and step.stream in loaded)
        }

    def check(self) -> None:
        """Raises ValueError if a step's inputs or stream do not fit it."""
        for number, step in enumerate(self.steps):
            if step.kind is Kind.APPLY and step.operation:
                wanted, fits = step.operation.inputs, step.operation.output == step.type
            else:
                wanted = {Kind.LOAD: (), Kind.STORE_WHERE: (step.type, "b1")}.get(step.kind, (step.type,))
                fits = 0 <= step.stream < len(self.streams) and self.streams[step.stream].type == step.type
            values = [self.steps[each] for each in step.inputs if each < number]
            if not fits or tuple(each.type for each in values if each.kind in (Kind.LOAD, Kind.APPLY)) != wanted:
                raise ValueError(f"step {number} is ill-formed in\n{self}")
