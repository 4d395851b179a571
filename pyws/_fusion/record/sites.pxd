cdef int watched_flags() except -2
cdef int add_site(list sites, str operation) except -1
cdef int warn_at(list sites, Py_ssize_t statement, int flags) except -1
