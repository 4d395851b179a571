from libc.stdint cimport int64_t


cdef enum:
    MOST_DIMS = 8
    MOST_OPERANDS = 4

ctypedef void (*InnerLoop)(char** arguments, Py_ssize_t* count, Py_ssize_t* strides, void* data) noexcept nogil

cdef struct Slot:  # where a stream or a register is, for one tile; generated code reads these
    char* data
    int64_t inner
    int64_t row

cdef struct Instruction:
    int action
    int step
    int count
    int slots[MOST_OPERANDS]
    void* function
    void* data

cdef struct Register:
    Py_ssize_t offset
    Py_ssize_t itemsize

cdef struct Code:
    Instruction* instructions
    Register* registers
    int instruction_count
    int register_count
    Py_ssize_t tile_length
    Py_ssize_t least_columns
    Py_ssize_t register_bytes

cdef struct Placed:  # a stream's place in a buffer, or in the thread's own memory
    int buffer
    Py_ssize_t row_bytes
    Py_ssize_t offset
    Py_ssize_t strides[MOST_DIMS]

cdef struct Fold:  # reduces each row of a staged stream
    Placed target
    int stream
    int flag
    Py_ssize_t itemsize
    InnerLoop function
    void* data
    char identity[16]

cdef struct Space:
    Code* interpreted
    Code** generated
    Placed* streams
    Fold* folds
    int* flags  # by step: where its floating-point flags go
    int stream_count
    int fold_count
    int ndim
    int kept_ndim
    Py_ssize_t shape[MOST_DIMS]
    Py_ssize_t row_length  # the points that fold into one result
    Py_ssize_t staged_length
    Py_ssize_t units
    Py_ssize_t unit_length
    Py_ssize_t first_chunk
    Py_ssize_t chunks
    bint is_tree


cdef class Program:
    cdef Code code
    cdef object owner


cdef class Kernel:
    cdef readonly object loop
    cdef Program interpreted
    cdef Code* generated_code
    cdef readonly Program generated
    cdef readonly double seconds
    cdef public double reports_at
    cdef object __weakref__


cdef class Nest:
    cdef Space space
    cdef readonly Kernel kernel
    cdef Py_ssize_t staging_bytes


cdef class Sweep:
    cdef readonly tuple nests
    cdef Space** spaces
    cdef Py_ssize_t chunks, local_bytes
    cdef readonly int threads

    cdef int run(self, char** buffers, int watched_flags, int* flags, bint can_stop) except -1
