# Only Cython modules use this one, through _allocator.pxd.
