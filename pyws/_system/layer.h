/* Picks the C half of the system layer. layer.pxd says what each one must provide. */
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static inline int pyws_outcome(long result) { return result < 0 ? errno : 0; }

#ifdef PYWS_DARWIN_LAYER
#include "darwin.h"
#else
#include "linux.h"
#endif
