"""The first back end, and the reference: one call of an inner loop for each step, on tiles that stay in cache."""

from collections.abc import Iterable
from typing import NamedTuple

from pyws._fusion.backends.loop import Access, Kind, Loop, Type, copying, copying_where, size_of
from pyws._fusion.backends.runner import Action, Program
from pyws._fusion.backends.tuning import tuning


class Instruction(NamedTuple):
    action: Action
    step: int
    slots: tuple[int, ...]
    function: int = 0
    data: int = 0


class Assembler:
    """Collects a program. Every value gets a slot of its own, and slots share memory once they are dead."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.instructions: list[Instruction] = []
        self.slots = {number: step.stream for number, step in enumerate(loop.steps) if step.kind is Kind.LOAD}
        self.late = loop.late_steps()
        self._sizes: list[int] = []
        self._used: list[tuple[int, ...]] = []
        # A value is computed straight into the first contiguous stream that it is stored to.
        self.destinations: dict[int, int] = {}
        for number, step in enumerate(loop.steps):
            is_early_store = step.kind is Kind.STORE and number not in self.late
            if is_early_store and loop.streams[step.stream].access is Access.CONTIGUOUS:
                self.destinations.setdefault(step.inputs[0], step.stream)

    def register(self, type_: Type) -> int:
        self._sizes.append(size_of(type_))
        return len(self.loop.streams) + len(self._sizes) - 1

    def slot_for(self, number: int) -> int:
        stream = self.destinations.get(number)
        self.slots[number] = self.register(self.loop.steps[number].type) if stream is None else stream
        return self.slots[number]

    def add(self, instruction: Instruction, used: Iterable[int] = ()) -> None:
        self.instructions.append(instruction)
        self._used.append((*instruction.slots, *used))

    def call(self, number: int) -> None:
        """Interpret one step."""
        step = self.loop.steps[number]
        inputs = tuple(self.slots[each] for each in step.inputs)
        if step.kind is Kind.STORE:
            operation, slots = copying(step.type), (*inputs, step.stream)
            if inputs == (step.stream,):
                return
        elif step.kind is Kind.STORE_WHERE:
            operation, slots = copying_where(step.type), (*inputs, step.stream)
        else:
            assert step.operation
            operation = step.operation
            slots = (*inputs, self.slot_for(number)) if step.kind is Kind.APPLY else (step.stream, *inputs, step.stream)
        self.add(Instruction(Action.CALL, number, slots, operation.function, operation.data))

    def commit(self) -> None:
        """Marks the start of the late steps. A load that they use is kept, if they overwrite its stream."""
        overwritten = {self.loop.steps[number].stream for number in self.late}
        for number in sorted({each for late in self.late for each in self.loop.steps[late].inputs}):
            step = self.loop.steps[number]
            if step.kind is Kind.LOAD and step.stream in overwritten:
                self.slots[number] = self.register(step.type)
                self.add(
                    Instruction(Action.CALL, number, (step.stream, self.slots[number]), copying(step.type).function)
                )
        self.add(Instruction(Action.COMMIT, 0, ()))

    def program(self, least_columns: int = 1, owner: object = None) -> Program:
        first = len(self.loop.streams)
        last_use = {slot: when for when, slots in enumerate(self._used) for slot in slots}
        areas: list[int] = []  # the item size of each
        free: list[int] = []
        area_of: dict[int, int] = {}
        for when, slots in enumerate(self._used):
            registers = dict.fromkeys(slot for slot in slots if slot >= first)
            for slot in registers:
                if slot not in area_of:
                    size = self._sizes[slot - first]
                    area_of[slot] = next((area for area in reversed(free) if areas[area] == size), len(areas))
                    if area_of[slot] == len(areas):
                        areas.append(size)
                    else:
                        free.remove(area_of[slot])
            free += [area_of[slot] for slot in registers if last_use[slot] == when]
        length = tuning.tile_length(sum(areas))
        # The gap keeps registers off each other's cache sets, and NumPy's loops from taking neighbours to overlap.
        offsets = [64 + sum(size * length + 64 for size in areas[:area]) for area in range(len(areas))]
        placed = [(offsets[area_of[first + number]], size) for number, size in enumerate(self._sizes)]
        return Program([*self.instructions], placed, length, least_columns, owner)


def interpreted(loop: Loop) -> Program:
    assembler = Assembler(loop)
    for number, step in enumerate(loop.steps):
        if step.kind is not Kind.LOAD and number not in assembler.late:
            assembler.call(number)
    assembler.commit()
    for number in sorted(assembler.late):
        assembler.call(number)
    return assembler.program()
