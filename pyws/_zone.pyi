# Only Cython modules use this one, through _zone.pxd.
