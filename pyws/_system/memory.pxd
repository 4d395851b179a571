cdef enum:
    HUGE_PAGE = 2 << 20
    NUMPY_HUGE_FROM = 4 << 20

cdef size_t PAGE
cdef size_t FOLIO  # the most that the page cache holds as one
cdef size_t RAM

cdef object system_error(int number)

# Functions that return an int return 0 or an errno.
cdef size_t open_address_space() noexcept nogil
cdef int map_memory(size_t* address, bint exactly_there, size_t size, int fd, size_t offset) noexcept nogil
cdef int remap_shared(size_t address, size_t size, int fd, size_t offset) noexcept nogil
cdef void unmap(size_t address, size_t size) noexcept nogil
cdef int discard(size_t address, size_t size) noexcept nogil
cdef void advise_huge(size_t address, size_t size, bint wanted) noexcept nogil
cdef void advise_as_numpy(size_t address, size_t size) noexcept nogil
cdef bint may_collapse() noexcept nogil
cdef void collapse_huge(size_t address) noexcept nogil
cdef void fault_in(size_t address) noexcept nogil
cdef void advise_random(size_t address, size_t size) noexcept nogil
cdef size_t resident_bytes(size_t address, size_t size) noexcept nogil
cdef int bind(size_t address, size_t size, int node) noexcept nogil

cdef int open_unnamed(const char* directory) noexcept nogil
cpdef void overwrite_in_place(int fd) noexcept nogil
cdef int truncate_file(int fd, size_t size) noexcept nogil
cdef int reserve(int fd, size_t offset, size_t size) noexcept nogil
cdef int write_zeros(int fd, size_t offset, size_t size) noexcept nogil
cdef int zero_range(int fd, size_t offset, size_t size) noexcept nogil
cdef size_t file_size(int fd) noexcept nogil
cdef int punch(int fd, size_t offset, size_t size) noexcept nogil
cdef bint is_on_local_disk(int fd) noexcept nogil
cdef bint knows_its_holes(int fd) noexcept nogil
cdef size_t next_data(int fd, size_t offset) noexcept nogil
cdef size_t next_hole(int fd, size_t offset) noexcept nogil
cdef int write_out(int fd, size_t offset, size_t address, size_t size) noexcept nogil
