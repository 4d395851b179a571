"""The second back end. Each run of steps between NumPy's own loops becomes a function that works in registers."""

from pyws._fusion.backends.instructions import ROUNDINGS, formula, has_vectors
from pyws._fusion.backends.interpreter import Assembler, Instruction
from pyws._fusion.backends.llvm import Target
from pyws._fusion.backends.loop import Access, Kind, Loop, Step, Stream, size_of
from pyws._fusion.backends.runner import Action, Program
from pyws._fusion.backends.vectors import Function


def _is_generated(step: Step, target: Target) -> bool:
    if step.kind is Kind.APPLY and step.operation:
        return formula(step.operation) is not None and (target.rounds or step.operation.name not in ROUNDINGS)
    return step.kind is Kind.STORE and has_vectors(step.type)


def _phases(loop: Loop, generated: set[int], late: set[int]) -> dict[int, int]:
    """Generated steps get even numbers, and the others odd ones. An operation runs as late as its users allow."""
    phases: dict[int, int] = {}
    for number, step in enumerate(loop.steps):
        if step.kind is not Kind.LOAD and number not in late:
            phase = max((phases.get(each, 0) for each in step.inputs), default=0)
            phases[number] = phase + (phase + (number not in generated)) % 2
    end = max(phases.values(), default=0)
    wanted_by: dict[int, int] = {}
    for number, step in reversed(list(enumerate(loop.steps))):
        if step.kind is Kind.APPLY and number in generated:
            phases[number] = max(phases[number], wanted_by.get(number, 0) // 2 * 2)
        for each in step.inputs:
            wanted_by[each] = min(wanted_by.get(each, end), phases.get(number, end))
    return phases


class _Generation:
    def __init__(self, loop: Loop, target: Target) -> None:
        self.loop, self.target, self.assembler = loop, target, Assembler(loop)
        self.functions: dict[int, Function] = {}  # by the instruction that runs each
        self.users: dict[int, set[int]] = {}
        for number, step in enumerate(loop.steps):
            for each in step.inputs:
                self.users.setdefault(each, set()).add(number)

    def _stream(self, slot: int, step: Step) -> Stream:
        return self.loop.streams[slot] if slot < len(self.loop.streams) else Stream(step.type, Access.CONTIGUOUS)

    def add_function(self, numbers: list[int]) -> None:
        steps, slots = self.loop.steps, self.assembler.slots
        numbers = [each for each in numbers if steps[each].kind is Kind.APPLY or not self._is_in_place(steps[each])]
        if not numbers:
            return
        widest = max(size_of(steps[each].type) for number in numbers for each in (number, *steps[number].inputs))
        function = Function(
            f"part{len(self.functions)}", self.target.vector_bytes // max(widest, 2), self.target.pointer
        )
        values: dict[int, str] = {}
        used, own = [], set(numbers)
        for number in numbers:
            step = steps[number]
            for each in step.inputs:
                if each not in values:
                    used.append(slots[each])
                    values[each] = function.load(slots[each], self._stream(slots[each], steps[each]))
            inputs = [values[each] for each in step.inputs]
            if step.operation and (lines := formula(step.operation)):
                values[number] = function.apply(lines, inputs, step.operation.inputs[-1], step.type)
                if not self.users.get(number, own) <= own:
                    used.append(self.assembler.slot_for(number))
                    function.store(slots[number], self._stream(slots[number], step), values[number])
            elif not self._is_in_place(step):
                function.store(step.stream, self.loop.streams[step.stream], inputs[0])
        self.functions[len(self.assembler.instructions)] = function
        self.assembler.add(Instruction(Action.RUN, 0, ()), used)

    def _is_in_place(self, store: Step) -> bool:
        return self.assembler.slots.get(store.inputs[0]) == store.stream


def generated(loop: Loop, target: Target) -> Program | None:
    """None if nothing in the loop can be generated."""
    generation = _Generation(loop, target)
    assembler = generation.assembler
    own = {number for number, step in enumerate(loop.steps) if _is_generated(step, target)}
    phases = _phases(loop, own, assembler.late)
    for phase in sorted(set(phases.values())):
        numbers = [number for number in phases if phases[number] == phase]
        if phase % 2 == 0:
            generation.add_function(numbers)
        for number in numbers if phase % 2 else ():
            assembler.call(number)
    assembler.commit()
    generation.add_function(sorted(assembler.late & own))
    for number in sorted(assembler.late - own):
        assembler.call(number)
    functions = generation.functions
    if not functions:
        return None
    declarations = sorted(set().union(*(function.declarations for function in functions.values())))
    engine = target.compile("\n".join([*map(str, functions.values()), *declarations]))
    for place, function in functions.items():
        assembler.instructions[place] = Instruction(Action.RUN, 0, (), engine.address_of(function.name))
    return assembler.program(max(function.lanes for function in functions.values()), engine)
