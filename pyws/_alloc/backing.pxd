cdef enum Access:
    AS_NUMPY  # huge pages only inside blocks of 4 MiB or more
    SMALL_BLOCKS  # huge pages for as long as the blocks get filled
    MOSTLY_UNTOUCHED
    SCATTERED_TOUCHES

cdef struct Extent:  # bytes of a backing: where they are mapped, and where they lie in the backing itself
    size_t address
    size_t offset
    size_t size

cdef struct Segment:  # memory from another allocator, such as a GPU's: it comes and goes whole, and is never touched
    Segment* next
    size_t pointer
    size_t size
    void* owner

# A source of memory. Functions that return an int return 0 or an errno.
cdef struct Backing:
    # NULL for segments, which the heap's owner brings.
    int (*map)(Backing* backing, Extent* extent, bint exactly_there, Access access) noexcept nogil
    void (*unmap)(Backing* backing, Extent extent, Segment* segment) noexcept nogil
    # Make bytes safe to write.
    int (*reserve)(Backing* backing, Extent extent) noexcept nogil
    # Give bytes back, so that they read as zero. `is_last` says that nothing at a higher offset is reserved.
    int (*purge)(Backing* backing, Extent extent, bint is_last) noexcept nogil
    # About how many of the bytes lie on pages that were touched.
    size_t (*touched)(Backing* backing, Extent extent) noexcept nogil
    # Zero barely touched bytes and keep them reserved, or decline. NULL where a purge is as cheap.
    bint (*wipe)(Backing* backing, Extent extent) noexcept nogil
    bint has_huge_pages  # on request. A file gets none, as each of its faults would then read megabytes.
    bint is_ordered  # its regions are listed by offset, and otherwise with the latest to change first
    bint has_offsets  # if not, an offset is the same as the address
    size_t first_offset
    int handle  # a NUMA node or a descriptor
    Extent spare  # a file's last bytes, which are reserved ahead of need and lie above all that is in use
    Segment* returned  # for the heap's owner to free, outside the lock

cdef Backing ram_backing(int node) noexcept nogil
cdef Backing file_backing(int fd) noexcept nogil
cdef Backing segment_backing() noexcept nogil
cdef void drop_spare(Backing* backing) noexcept nogil
cdef int written_samples(Extent extent) noexcept nogil
