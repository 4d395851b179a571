"""One call's graph, and when its nodes are computed.

A node stays a recipe for as long as it can. The invariant that makes this safe: no recipe reads memory that has
changed since its line. So a write, and handing memory to code that we cannot see, first compute its readers.
"""

cimport cython
cimport numpy as cnp

from pyws._fusion.graph cimport ARRAY, COPY, VIEW, allocate, overlap, owner_of
from pyws._fusion.layouts cimport same_order, same_shape, shape_of
from pyws._fusion.plan cimport Value, new_plan
from pyws._fusion.program cimport run
from pyws._fusion.sites cimport calling_site
from pyws._fusion.tiles cimport KERNEL, LOOP, REDUCE
from pyws._system.compiler cimport add_atomically
from pyws._system.floats cimport FE_INVALID

import numpy as np

from pyws._errors import WorkspaceError

cnp.import_array()

cdef enum:
    STORE_COST = 8  # of writing an element out and reading it back, in additions
    MOST_REPEATED_STEPS = 48
    MOST_RECIPES = 192
    MOST_ORPHANS = 3  # arrays that only recipes keep alive
    REVIEW_EVERY = 32
    PASS_COST = 20_000
    LARGE_BYTES = 256 << 20  # nothing larger is stored on the mere chance that it is needed


cdef bint reads(Node node, cnp.ndarray array, size_t mark) noexcept:
    """`mark` on a node means no, and `mark + 1` yes."""
    cdef Node source
    if node.mark < mark:
        node.mark = mark + (node.kind == ARRAY and overlap(node.array, array))
        for source in node.inputs or ():
            if reads(source, array, mark):
                node.mark = mark + 1
                break
    return node.mark > mark


cdef double current_cost(Node node, size_t mark) noexcept:
    """Inputs may have been computed since it was recorded."""
    cdef Node source
    if node.inputs and node.mark != mark:
        node.mark, node.cost = mark, 0 if node.operation is None else node.operation.cost
        for source in node.inputs:
            node.cost += current_cost(source, mark)
    return node.cost


cdef void count_held(Node node, size_t mark, int* recipes, int* orphans) noexcept:
    cdef Node source, owner = owner_of(node)
    if node.mark == mark:
        return
    if node.kind == ARRAY and owner.mark != mark:
        owner.mark = mark
        orphans[0] += not (owner.handles or owner.is_argument or owner.has_escaped)
    node.mark = mark
    recipes[0] += node.inputs is not None
    for source in node.inputs or ():
        count_held(source, mark, recipes, orphans)


cdef void mark_needed(Node node, dict planned, size_t mark) noexcept:
    """Mark the nodes at which the graph outside a pass meets the pass."""
    cdef Node source
    if node.mark != mark:
        node.mark = mark
        if node not in planned:
            for source in node.inputs or ():
                mark_needed(source, planned, mark)


@cython.final
cdef class Recording:
    """Its methods need `lock`."""

    cdef Site site(self):
        return calling_site(self.usual_filters)

    cdef object hand_out(self, Node node):
        cdef Handle handle = self.stand_in()
        handle.recording = self
        add_atomically(&self.handles, 1)
        handle.bind(node)
        return handle

    cdef cnp.ndarray array_of(self, Node node):
        if node.kind == VIEW:
            whole = self.array_of(node.inputs[0])
            node.become(whole.transpose(node.select) if type(node.select) is list else whole[node.select])
        elif node.kind != ARRAY:
            self.compute([node])
        return node.array

    def compute_first(self, Node node):
        reason, self.reason = self.reason, "the next pass needs it whole"
        self.array_of(node)
        self.reason = reason

    cdef int compute(self, list nodes) except -1:
        """Those of one shape share a pass."""
        cdef Node node, first
        nodes = list(dict.fromkeys([owner_of(node) for node in nodes]))
        while True:
            nodes = [node for node in nodes if node.kind != ARRAY]
            if not nodes:
                return 0
            if not self.is_open:
                raise WorkspaceError("this array was never computed: the fused call that made it was interrupted")
            first = nodes[0]
            # Results of rows are cheap to store, so all that can share the pass do.
            self.compute_group([
                node
                for node in ({**dict.fromkeys(nodes), **self.named} if first.row_length else nodes)
                if node.row_length == first.row_length and same_order(&node.layout, &first.layout)
            ])

    cdef int compute_group(self, list group) except -1:
        cdef Node node = group[0]
        cdef Plan plan = new_plan(&node.layout, node.row_length, self.compute_first)
        values = [plan.result(node) for node in group]
        stores = [
            plan.store(value, node, allocate(node), True) for node, value in zip(group, values) if node.kind != ARRAY
        ]
        if stores:
            self.run_pass(plan, self.store_what_is_needed_later(plan, stores, None))
        return 0

    cdef list store_what_is_needed_later(self, Plan plan, list stores, Node spared):
        """Add stores for what would be dearer to compute again."""
        cdef Value value, source
        cdef Node node
        self.mark += 2
        for node in list(self.named):
            mark_needed(node, plan.values, self.mark)
        for value in stores:
            value.node.mark = 0
        if any([value.node.was_evaluated for value in plan.order]):  # a loop is carrying its state
            spared = None
        for value in list(plan.order):
            node = value.node
            if value.action not in (KERNEL, LOOP, REDUCE) or node.kind == ARRAY:
                for source in value.inputs:
                    value.cost += source.cost
                continue
            value.cost = 0 if value.store is not None else node.operation.cost
            for source in value.inputs:
                value.cost += source.cost * (value.store is None)
            is_risky = node is spared or node.layout.size * node.dtype.itemsize > LARGE_BYTES
            is_dear = value.cost >= (STORE_COST // 2 if node.was_evaluated else STORE_COST)
            if node.mark == self.mark and is_dear and (node.was_evaluated or not is_risky) and plan.is_whole(value):
                stores.append(plan.store(value, node, allocate(node), True))
                value.cost = 0
            node.was_evaluated = True
        return stores

    cdef object run_pass(self, Plan plan, list stores):
        """Return what `program.run` does. If a cast declined, it is now computed, and the pass must be planned anew."""
        cdef Value value
        cdef Node cast
        outcome = run(plan, self.threads, self.warnings)
        if type(outcome) is Node:
            cast = outcome
            source, array = self.array_of(cast.inputs[0]), allocate(cast)
            errors = {}
            with np.errstate(invalid="call", call=errors.setdefault):
                np.copyto(array, source, "unsafe")
            if errors:
                self.warnings.append((cast.site, FE_INVALID & cast.site.flags, "cast"))
            cast.become(array)
            return outcome
        steps = [value for value in plan.order if value.action in (KERNEL, LOOP, REDUCE)]
        self.benefit += plan.size * (len(steps) - 1 + 0.25 * (self.threads > 1)) - PASS_COST
        if self.passes is not None:
            operations = [(value.node.site, value.operation.name) for value in steps]
            self.passes.append((shape_of(&plan.layout), operations, len(plan.ends), self.reason, self.site()))
        for value in stores:
            value.node.become(value.array)
            self.named.pop(value.node, None)
        self.unreviewed += REVIEW_EVERY // 2
        return outcome

    cdef object reduce_all(self, Node total):
        cdef Node source = total.inputs[0]
        cdef Plan plan
        while True:
            plan = new_plan(&source.layout, 0, self.compute_first)
            plan.allows_rows = False
            value = plan.result(source)
            stores = self.store_what_is_needed_later(plan, [], source)
            plan.reduce_all(value, total)
            outcome = self.run_pass(plan, stores)
            if type(outcome) is not Node:
                return outcome

    cdef list readers_of(self, cnp.ndarray array):
        self.mark += 2
        return [node for node in list(self.named) if (<Node>node).kind != ARRAY and reads(node, array, self.mark)]

    cdef int write(self, Node target, Node source) except -1:
        """Compute a node, which has the target's dtype, into an array."""
        cdef Plan plan
        cdef Node reader
        cdef Value value
        cdef bint fills_target = same_shape(&source.layout, &target.layout)
        while True:
            plan = new_plan(&target.layout, source.row_length * fills_target, self.compute_first)
            result, readers = plan.result(source), self.readers_of(target.array)
            if not plan.can_overwrite(target):
                self.compute([*readers, source])
                array = self.array_of(source)
                if overlap(array, target.array):
                    np.copyto(target.array, array)
                    return 0
                continue
            # Once it is written, the source can be read from the target.
            is_redirected = source in readers and fills_target and not owner_of(target).has_escaped
            stores, elsewhere = [], []
            for reader in readers:
                value = plan.values.get(reader)
                if reader is source and is_redirected:
                    continue
                if value is not None and plan.is_whole(value):
                    stores.append(plan.store(value, reader, allocate(reader), True))
                else:
                    elsewhere.append(reader)
            if elsewhere:
                self.compute(elsewhere)
                continue
            self.store_what_is_needed_later(plan, stores, source)
            plan.store(result, target, target.array, not plan.loads_from(target.array))
            if self.run_pass(plan, stores) is None:
                if is_redirected and source.kind != ARRAY:
                    source.kind, source.inputs, source.operation = COPY, (target,), None
                    source.cost = source.row_length = 0
                return 0

    cdef int escape(self, Node node) except -1:
        """From now on, the node's memory may change at any time."""
        cdef Node owner = owner_of(node), argument
        if owner.has_escaped:
            return 0
        self.array_of(owner)
        sharing = [owner]
        for owner in sharing:  # it grows to all the arguments that are linked by overlaps
            if owner.is_argument:
                for argument in self.arguments:
                    if argument not in sharing and overlap(argument.array, owner.array):
                        sharing.append(argument)
        for argument in sharing:
            self.compute(self.readers_of(argument.array))
        for argument in sharing:
            argument.has_escaped = True
        return 0

    cdef int demand(self, Node node, Py_ssize_t elements) except -1:
        """Note a use at other positions than its own. Compute it now if computing it for each use would be dearer."""
        node = owner_of(node)
        if node.kind == ARRAY:
            return 0
        node.demand += elements
        cdef double repeats = node.demand / node.layout.size - 1
        self.mark += 2
        cdef double cost = current_cost(node, self.mark)
        # Each use adds its own steps to a pass, even where the uses share no element.
        is_long = node.demand > elements and cost > MOST_REPEATED_STEPS
        if is_long or (repeats > 0 and (node.row_length or repeats * cost > STORE_COST)):
            self.reason = "its result is used at several offsets"
            self.compute([node])
        return 0

    cdef int review(self) except -1:
        """Keep a long loop's graph, and the arrays that only it holds, from growing without bound."""
        cdef int recipes = 0, orphans = 0
        self.unreviewed += 1
        if self.unreviewed >= REVIEW_EVERY:
            self.unreviewed = 0
            self.mark += 2
            for node in list(self.named):
                count_held(node, self.mark, &recipes, &orphans)
            if recipes > MOST_RECIPES or orphans > MOST_ORPHANS:
                self.reason = "the recording held too much"
                self.compute(list(self.named))
        return 0

    cdef int close(self, bint computes) except -1:
        try:
            self.reason = "the call returned"
            if computes:
                self.compute(list(self.named))
        finally:
            self.is_open, self.arguments = False, []
            self.named.clear()
        return 0


@cython.no_gc_clear
cdef class Handle:
    """Python's reference to a node."""

    def __dealloc__(self):
        if self.recording is not None:
            add_atomically(&self.recording.handles, <size_t>-1)
            let_go(self.recording, self.node)

    cdef int bind(self, Node node) except -1:
        cdef Node owner = owner_of(node)
        add_atomically(&owner.handles, 1)
        if owner.kind != ARRAY:
            self.recording.named[owner] = None
        before, self.node = self.node, node
        let_go(self.recording, before)
        return 0

    cdef cnp.ndarray release(self):
        """The real array, for code that may keep it and write to it."""
        with self.recording.lock:
            self.recording.reason = "code that cannot be recorded took the array"
            self.recording.escape(self.node)
            return self.recording.array_of(self.node)


cdef void let_go(Recording recording, Node node) noexcept:
    if node is not None and not add_atomically(&owner_of(node).handles, <size_t>-1):
        recording.named.pop(owner_of(node), None)
