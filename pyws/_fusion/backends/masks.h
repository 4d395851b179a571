/* A mask is read as words of one bit for each item. Visiting the set bits then costs one branch that can be
   mispredicted for each word, whether the mask is sparse, random or made of runs. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { PYWS_WORD_ITEMS = 64 };

/* Any byte but zero is true. `count` is at most a word's. */
static inline uint64_t pyws_mask_word(const char *mask, ptrdiff_t count) {
    const uint64_t low = 0x7f7f7f7f7f7f7f7f;
    uint64_t word = 0, bytes;
    if (count < PYWS_WORD_ITEMS || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) {
        while (count--) word = word << 1 | (mask[count] != 0);
        return word;
    }
    for (int at = 0; at < PYWS_WORD_ITEMS; at += 8) {
        memcpy(&bytes, mask + at, 8);
        bytes = (bytes | ((bytes & low) + low)) & ~low;   /* the top bit of each true byte */
        word |= bytes * 0x0002040810204081 >> 56 << at;   /* which the product gathers in its top byte */
    }
    return word;
}
