"""Hands out address ranges, lowest first. It never touches the bytes, so it serves RAM, files and GPUs alike.

The blocks of a range form a list in address order, in which no two free blocks are neighbours. The free ones also
form a treap by address, where each node knows the largest block below it: a first fit takes logarithmic time.
"""

cimport cython
from libc.stdlib cimport free, malloc

cdef enum:
    MOST_NEW_BLOCKS = 4  # what may be made between two calls of arena_prepare
    MOST_SPARES = 32


cdef bint arena_prepare(Arena* arena) noexcept nogil:
    """Set records aside, so that adding a range and carving from it cannot fail half way."""
    cdef Block* block
    while arena.spare_count < MOST_NEW_BLOCKS:
        block = <Block*>malloc(sizeof(Block))
        if not block:
            return False
        recycle(arena, block)
    return True


cdef void arena_drop_spares(Arena* arena) noexcept nogil:
    while arena.spares:
        free(take_spare(arena))


cdef inline Block* take_spare(Arena* arena) noexcept nogil:
    cdef Block* block = arena.spares
    arena.spares = block.after
    arena.spare_count -= 1
    return block


cdef inline void recycle(Arena* arena, Block* block) noexcept nogil:
    if arena.spare_count >= MOST_SPARES:
        free(block)
        return
    block.after = arena.spares
    arena.spares = block
    arena.spare_count += 1


# The list

cdef inline Block* insert_before(Arena* arena, Block* after, size_t address, size_t size) noexcept nogil:
    cdef Block* block = take_spare(arena)
    block.address, block.size, block.state, block.owner = address, size, USED, after.owner
    block.before, block.after = after.before, after
    if after.before:
        after.before.after = block
    after.before = block
    return block


cdef inline void unlink(Arena* arena, Block* block) noexcept nogil:
    block.after.before = block.before
    if block.before:
        block.before.after = block.after
    recycle(arena, block)


# The tree

cdef inline size_t largest_at(Block* node) noexcept nogil:
    return max(node.size, node.left.largest if node.left else 0, node.right.largest if node.right else 0)


cdef inline void refresh(Block* node) noexcept nogil:
    cdef size_t largest
    while node:
        largest = largest_at(node)
        if largest == node.largest:
            return
        node.largest = largest
        node = node.parent


cdef inline Block** link_to(Arena* arena, Block* node) noexcept nogil:
    if not node.parent:
        return &arena.root
    return &node.parent.left if node.parent.left == node else &node.parent.right


cdef void rotate_up(Arena* arena, Block* node) noexcept nogil:
    cdef Block* parent = node.parent
    cdef Block* inner
    link_to(arena, parent)[0] = node
    if parent.left == node:
        inner = node.right
        parent.left, node.right = inner, parent
    else:
        inner = node.left
        parent.right, node.left = inner, parent
    if inner:
        inner.parent = parent
    node.parent, parent.parent = parent.parent, node
    node.largest = parent.largest
    parent.largest = largest_at(parent)


cdef void plant(Arena* arena, Block* node) noexcept nogil:
    cdef Block** link = &arena.root
    arena.random = arena.random * 1664525U + 1013904223U
    node.state, node.priority, node.largest = FREE, arena.random, node.size
    node.left = node.right = node.parent = NULL
    while link[0]:
        node.parent = link[0]
        node.parent.largest = max(node.parent.largest, node.size)
        link = &node.parent.left if node.address < node.parent.address else &node.parent.right
    link[0] = node
    while node.parent and node.parent.priority < node.priority:
        rotate_up(arena, node)


cdef void uproot(Arena* arena, Block* node) noexcept nogil:
    while node.left and node.right:
        rotate_up(arena, node.left if node.left.priority > node.right.priority else node.right)
    cdef Block* child = node.left if node.left else node.right
    link_to(arena, node)[0] = child
    if child:
        child.parent = node.parent
    refresh(node.parent)
    node.state = USED


cdef Block* first_fit(Block* node, size_t size, size_t lowest) noexcept nogil:
    cdef Block* found
    while node and node.largest >= size:
        if node.address > lowest:
            found = first_fit(node.left, size, lowest)
            if found:
                return found
        if max(node.address, lowest) + size <= node.address + node.size:
            return node
        node = node.right
    return NULL


# Ranges

cdef Block* arena_add(Arena* arena, size_t address, size_t size, void* owner) noexcept nogil:
    """Add a free range, and return its fence. Separate ranges never coalesce."""
    cdef Block* fence = take_spare(arena)
    fence.address, fence.size, fence.state, fence.owner = address, 0, FENCE, owner
    fence.before = fence.after = NULL
    arena_extend(arena, fence, size)
    return fence


cdef void arena_extend(Arena* arena, Block* fence, size_t size) noexcept nogil:
    arena_free(arena, insert_before(arena, fence, fence.address, size))
    fence.address += size


cdef void arena_shorten(Arena* arena, Block* fence, size_t size) noexcept nogil:
    """Cut `size` bytes of the free tail. With the last byte of the range, its fence goes too."""
    cdef Block* tail = fence.before
    fence.address -= size
    if size < tail.size:
        tail.size -= size
        refresh(tail)
        return
    uproot(arena, tail)
    unlink(arena, tail)
    if not fence.before:
        recycle(arena, fence)


# Blocks

cdef Block* arena_find(Arena* arena, size_t size, size_t lowest) noexcept nogil:
    """The first free block with room for `size` bytes at or above the address `lowest`."""
    return first_fit(arena.root, size, lowest)


cdef Block* arena_carve(Arena* arena, Block* hole, size_t address, size_t size) noexcept nogil:
    """Take these bytes out of a free block."""
    cdef size_t start = hole.address
    cdef size_t rest = start + hole.size - address - size
    cdef Block* block = hole
    if rest:
        hole.address, hole.size = address + size, rest
        refresh(hole)
        block = insert_before(arena, hole, address, size)
    else:
        uproot(arena, hole)
        block.address, block.size = address, size
    if address > start:
        plant(arena, insert_before(arena, block, start, address - start))
    return block


cdef Block* arena_split(Arena* arena, Block* block, size_t size) noexcept nogil:
    """Cut a used block down to `size`, and return the rest as another used block."""
    cdef Block* rest = insert_before(arena, block.after, block.address + size, block.size - size)
    block.size = size
    return rest


cdef void arena_join(Arena* arena, Block* block) noexcept nogil:
    """A used block absorbs the used block after it."""
    block.size += block.after.size
    unlink(arena, block.after)


cdef Block* arena_free(Arena* arena, Block* block) noexcept nogil:
    """Free a used block, and return the free block that it became part of."""
    cdef Block* hole = block.before
    cdef Block* after = block.after
    if hole and hole.state == FREE:
        if after.state == FREE:
            uproot(arena, after)
            arena_join(arena, block)
    elif after.state == FREE:
        hole = after
        hole.address = block.address
    else:
        plant(arena, block)
        return block
    hole.size += block.size
    refresh(hole)
    unlink(arena, block)
    return hole


cdef bint subtree_is_sound(Block* node, Block* parent, size_t low, size_t high) noexcept nogil:
    return not node or (
        node.state == FREE
        and node.parent == parent
        and low <= node.address < node.address + node.size <= high
        and node.largest == largest_at(node)
        and (not parent or parent.priority >= node.priority)
        and subtree_is_sound(node.left, node, low, node.address)
        and subtree_is_sound(node.right, node, node.address + node.size, high)
    )


cdef bint arena_is_sound(Arena* arena, Block* fence) noexcept nogil:
    """Whether the invariants hold for the tree, and for the range that ends in `fence`."""
    cdef Block* after = fence
    cdef Block* block = fence.before
    while block:
        if block.after != after or block.address + block.size != after.address:
            return False
        if block.state == FREE and (after.state == FREE or arena_find(arena, block.size, block.address) != block):
            return False
        after, block = block, block.before
    return subtree_is_sound(arena.root, NULL, 0, <size_t>-1)


@cython.final
@cython.no_gc_clear
cdef class Ranges:
    """An arena for Python, so that tests can compare it with a naive one."""

    cdef Arena arena
    cdef dict fences  # by the start of their range
    cdef dict used

    def __cinit__(self):
        self.fences, self.used = {}, {}

    def __dealloc__(self):
        cdef Block* block
        for fence in self.fences.values():
            block = <Block*><size_t>fence
            while block.before:
                block = block.before
                free(block.after)
            free(block)
        arena_drop_spares(&self.arena)

    cdef int prepare(self) except -1:
        if not arena_prepare(&self.arena):
            raise MemoryError
        return 0

    def add(self, size_t start, size_t size):
        self.prepare()
        self.fences[start] = <size_t>arena_add(&self.arena, start, size, <void*>start)

    def is_unused(self, size_t start):
        cdef Block* fence = <Block*><size_t>self.fences[start]
        return free_tail(fence) == fence.address - start

    def remove(self, size_t start):
        if not self.is_unused(start):
            raise ValueError("the range is in use")
        cdef Block* fence = <Block*><size_t>self.fences.pop(start)
        arena_shorten(&self.arena, fence, free_tail(fence))

    def allocate(self, size_t size, size_t lowest=0):
        """The address of a new block and the start of its range, or None if nothing fits."""
        self.prepare()
        cdef Block* block = arena_find(&self.arena, size, lowest)
        if not block:
            return None
        block = arena_carve(&self.arena, block, max(block.address, lowest), size)
        self.used[block.address] = <size_t>block
        return block.address, <size_t>block.owner

    def free(self, size_t address):
        arena_free(&self.arena, <Block*><size_t>self.used.pop(address))

    def is_sound(self):
        for fence in self.fences.values():
            if not arena_is_sound(&self.arena, <Block*><size_t>fence):
                return False
        return True
