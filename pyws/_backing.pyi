# Only Cython modules use this one, through _backing.pxd.
