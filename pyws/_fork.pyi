# Only Cython modules use this one, through _fork.pxd.
