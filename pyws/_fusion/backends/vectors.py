"""Writes some steps of a loop as one LLVM function, with explicit vectors, so that no optimiser is needed."""

import re
from collections.abc import Iterable

from pyws._fusion.backends.loop import Access, Stream, Type, size_of

_FLOATS = {"f4": "float", "f8": "double"}
_WIDEST_SHUFFLED = 4  # up to this stride, one wide load and a shuffle beat a load for each lane


def _scalar(type_: Type) -> str:
    return _FLOATS.get(type_) or f"i{8 * size_of(type_)}"


class Function:
    """`void name(Slot* slots, i64 rows, i64 columns)`, for at least `lanes` columns.

    A row's last vector overlaps the one before it, so nothing that is stored may also be loaded.
    """

    def __init__(self, name: str, lanes: int, pointer: str) -> None:
        """`pointer` is "ptr", or "*" for an LLVM whose pointers have types."""
        self.name, self.lanes, self._pointer_style = name, lanes, pointer
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._row: list[str] = []
        self._body: list[str] = []
        self._count = 0
        self._rows_of: dict[int, str] = {}

    def _emit(self, block: list[str], text: str) -> str:
        self._count += 1
        block.append(f"%v{self._count} = {text}")
        return f"%v{self._count}"

    def _pointer(self, to: str) -> str:
        return "ptr" if self._pointer_style == "ptr" else f"{to}*"

    def _vector(self, type_: Type) -> str:
        return f"<{self.lanes} x {_scalar(type_)}>"

    def _constant(self, type_: Type, value: str) -> str:
        return "<" + ", ".join([f"{_scalar(type_)} {value}"] * self.lanes) + ">"

    def _field(self, slot: int, field: int) -> str:
        words = self._pointer("i64")
        place = self._emit(self._entry, f"getelementptr i64, {words} %slots, i64 {3 * slot + field}")
        return self._emit(self._entry, f"load i64, {words} {place}")

    def _start_of_row(self, slot: int) -> str:
        if slot not in self._rows_of:
            down = self._emit(self._row, f"mul i64 %row, {self._field(slot, 2)}")
            start = self._emit(self._row, f"add i64 {self._field(slot, 0)}, {down}")
            self._rows_of[slot] = self._emit(self._row, f"inttoptr i64 {start} to {self._pointer('i8')}")
        return self._rows_of[slot]

    def _at(self, block: list[str], start: str, offset: str | int, to: str) -> str:
        """The typed operand for an address so many bytes on."""
        bytes_ = self._pointer("i8")
        place = self._emit(block, f"getelementptr i8, {bytes_} {start}, i64 {offset}")
        return f"{self._pointer(to)} {self._emit(block, f'bitcast {bytes_} {place} to {self._pointer(to)}')}"

    def _first_lane(self, slot: int, stream: Stream) -> tuple[str, str | int]:
        """Its address, and the bytes to the next."""
        known = size_of(stream.type) * (1 if stream.access is Access.CONTIGUOUS else stream.stride)
        stride = known or self._field(slot, 1)
        offset = self._emit(self._body, f"mul i64 %column, {stride}")
        start = self._start_of_row(slot)
        return self._emit(self._body, f"getelementptr i8, {self._pointer('i8')} {start}, i64 {offset}"), stride

    def _each_lane(self, slot: int, stream: Stream) -> Iterable[tuple[int, str]]:
        first, stride = self._first_lane(slot, stream)
        for lane in range(self.lanes):
            offset = lane * stride if isinstance(stride, int) else self._emit(self._entry, f"mul i64 {lane}, {stride}")
            yield lane, self._at(self._body, first, offset, _scalar(stream.type))

    def _shuffle(self, block: list[str], type_: str, first: str, second: str, lanes: list[int]) -> str:
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self._emit(block, f"shufflevector {type_} {first}, {type_} {second}, <{len(lanes)} x i32> <{picks}>")

    def _load_vector(self, start: str, offset: int, vector: str) -> str:
        return self._emit(self._body, f"load {vector}, {self._at(self._body, start, offset, vector)}, align 1")

    def load(self, slot: int, stream: Stream) -> str:
        scalar, vector, lanes = _scalar(stream.type), self._vector(stream.type), self.lanes
        if stream.access is Access.REPEATED:
            value = self._emit(self._row, f"load {scalar}, {self._at(self._row, self._start_of_row(slot), 0, scalar)}")
            first = self._emit(self._row, f"insertelement {vector} undef, {scalar} {value}, i32 0")
            return self._shuffle(self._row, vector, first, "undef", [0] * lanes)
        if stream.access is Access.CONTIGUOUS:
            return self._load_vector(self._first_lane(slot, stream)[0], 0, vector)
        if 0 < abs(stream.stride) <= min(_WIDEST_SHUFFLED, lanes):
            return self._load_shuffled(slot, stream)
        result = "undef"
        for lane, place in self._each_lane(slot, stream):
            value = self._emit(self._body, f"load {scalar}, {place}, align 1")
            result = self._emit(self._body, f"insertelement {vector} {result}, {scalar} {value}, i32 {lane}")
        return result

    def _load_shuffled(self, slot: int, stream: Stream) -> str:
        """Whole vectors from between the first and the last lane, so that nothing beyond them is touched."""
        first, _ = self._first_lane(slot, stream)
        vector, lanes = self._vector(stream.type), self.lanes
        wanted = [lane * stream.stride for lane in range(lanes)]
        low, high, result = min(wanted), max(wanted) + 1, "undef"
        for start in range(low, high, lanes):
            start = min(start, high - lanes)
            part = self._load_vector(first, start * size_of(stream.type), vector)
            picks = [lanes + at - start if 0 <= at - start < lanes else lane for lane, at in enumerate(wanted)]
            result = self._shuffle(self._body, vector, result, part, picks)
        return result

    def store(self, slot: int, stream: Stream, value: str) -> None:
        scalar, vector = _scalar(stream.type), self._vector(stream.type)
        if stream.access is Access.CONTIGUOUS:
            place = self._at(self._body, self._first_lane(slot, stream)[0], 0, vector)
            self._body.append(f"store {vector} {value}, {place}, align 1")
            return
        for lane, place in self._each_lane(slot, stream):
            item = self._emit(self._body, f"extractelement {vector} {value}, i32 {lane}")
            self._body.append(f"store {scalar} {item}, {place}, align 1")

    def apply(self, formula: tuple[str, ...], inputs: list[str], type_: Type, result: Type) -> str:
        """`type_` is that of the last input."""
        names = dict(zip("abc", inputs, strict=False)) | {
            "T": self._vector(type_),
            "R": self._vector(result),
            "M": f"<{self.lanes} x i1>",
            "t": f"v{self.lanes}f{8 * size_of(type_)}",
            "lanes": str(self.lanes),
            "one": self._constant(type_, "1.0" if type_ in _FLOATS else "1"),
            "one_of_result": self._constant(result, "1.0" if result in _FLOATS else "1"),
            "inf": self._constant(type_, "0x7FF0000000000000"),
        }
        lines: list[str] = []
        for line in formula:
            text = line.format(*lines, **names)
            if text.startswith("call"):
                self.declarations.add(re.sub(r"> (%\w+|<.*?>)(?=[,)])", ">", text.replace("call", "declare", 1)))
            lines.append(self._emit(self._body, text))
        return lines[-1]

    def __str__(self) -> str:
        return "\n".join(
            [
                f"define void @{self.name}({self._pointer('i64')} %slots, i64 %rows, i64 %columns) #0 {{",
                "entry:",
                f"%last = sub i64 %columns, {self.lanes}",
                *self._entry,
                "br label %each_row",
                "each_row:",
                "%row = phi i64 [0, %entry], [%next_row, %row_done]",
                *self._row,
                "br label %each_vector",
                "each_vector:",
                "%column = phi i64 [0, %each_row], [%next_column, %each_vector]",
                *self._body,
                f"%ahead = add i64 %column, {self.lanes}",
                "%is_whole = icmp slt i64 %ahead, %last",
                "%next_column = select i1 %is_whole, i64 %ahead, i64 %last",
                "%has_columns = icmp slt i64 %column, %last",
                "br i1 %has_columns, label %each_vector, label %row_done",
                "row_done:",
                "%next_row = add i64 %row, 1",
                "%has_rows = icmp slt i64 %next_row, %rows",
                "br i1 %has_rows, label %each_row, label %done",
                "done:",
                "ret void",
                "}",
            ]
        )
