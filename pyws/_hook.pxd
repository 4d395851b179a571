from pyws._pool cimport Pool


cdef object new_handler(Pool pool)
cdef object swap_handler(object handler)
