from pyws._pool cimport Pool


cdef object new_handler(Pool pool)
