/* The inner loops that NumPy does not lend: copies, selections, casts and sums. They have the form of its own. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "masks.h"

typedef struct {
    const char *name;
    void *function;
} pyws_named_kernel;

#define KERNEL(name) static void name(char **args, const ptrdiff_t *counts, const ptrdiff_t *steps, void *unused)
#define AT(T, operand) (*(T *)(args##operand + i * step##operand))
#define NEXT(T, operand) (((T *)args##operand)[i])
#define OPERAND(operand) char *args##operand = args[operand]; ptrdiff_t step##operand = steps[operand];
#define EACH for (ptrdiff_t i = 0, count = counts[0]; i < count; i++)
#define EACH_WORD for (ptrdiff_t first = 0, length; (length = MIN(counts[0] - first, PYWS_WORD_ITEMS)); first += length)
#define COPY_WORD(N, from, to)                                                                         \
    copy_##N((char *[]){args##from + first * step##from, args##to + first * step##to}, &length,        \
             (ptrdiff_t[]){step##from, step##to}, NULL)

/* Items are moved as these, which may alias anything and ask for no more alignment than a complex number's parts. */
typedef uint8_t __attribute__((may_alias)) item_1;
typedef uint16_t __attribute__((may_alias)) item_2;
typedef uint32_t __attribute__((may_alias)) item_4;
typedef uint64_t __attribute__((may_alias, aligned(4))) item_8;
typedef struct __attribute__((may_alias)) { uint64_t parts[2]; } item_16;
typedef struct { float real, imag; } pyws_c8;
typedef struct { double real, imag; } pyws_c16;

#define MOVES(N)                                                                                       \
    KERNEL(copy_##N) {                                                                                 \
        OPERAND(0) OPERAND(1)                                                                          \
        if (step0 == N && step1 == N) memmove(args1, args0, counts[0] * N);                            \
        else if (step0 == 0 && step1 == N) { item_##N a = *(item_##N *)args0; EACH NEXT(item_##N, 1) = a; } \
        else EACH AT(item_##N, 1) = AT(item_##N, 0);                                                   \
    }                                                                                                  \
    KERNEL(where_##N) {                                                                                \
        OPERAND(0) OPERAND(1) OPERAND(2) OPERAND(3)                                                    \
        if (N < 16 && step0 == 1 && step1 == N && step2 == N && step3 == N) {                          \
            EACH { item_##N a = NEXT(item_##N, 1), b = NEXT(item_##N, 2); NEXT(item_##N, 3) = args0[i] ? a : b; } \
        } else EACH_WORD {                                                                             \
            uint64_t word = step0 == 1 ? pyws_mask_word(args0 + first, length) : 1;                    \
            if (word == UINT64_MAX) COPY_WORD(N, 1, 3);                                                \
            else if (!word) COPY_WORD(N, 2, 3);                                                        \
            else for (ptrdiff_t i = first; i < first + length; i++) {                                  \
                /* Without a branch, which a random mask would defeat. */                              \
                char *either[2] = {args2 + i * step2, args1 + i * step1};                              \
                AT(item_##N, 3) = *(item_##N *)either[AT(uint8_t, 0) != 0];                            \
            }                                                                                          \
        }                                                                                              \
    }                                                                                                  \
    KERNEL(copy_where_##N) {                                                                           \
        OPERAND(0) OPERAND(1) OPERAND(2)                                                               \
        item_##N nowhere;                                                                              \
        if (step1 == 1) EACH_WORD {                                                                    \
            uint64_t word = pyws_mask_word(args1 + first, length);                                     \
            if (word == UINT64_MAX) COPY_WORD(N, 0, 2);                                                \
            else for (; word; word &= word - 1) {                                                      \
                ptrdiff_t i = first + __builtin_ctzll(word);                                           \
                AT(item_##N, 2) = AT(item_##N, 0);                                                     \
            }                                                                                          \
        } else EACH {                                                                                  \
            char *either[2] = {(char *)&nowhere, args2 + i * step2};                                   \
            *(item_##N *)either[AT(uint8_t, 1) != 0] = AT(item_##N, 0);                                \
        }                                                                                              \
    }
#define EACH_SIZE(DO) DO(1) DO(2) DO(4) DO(8) DO(16)
EACH_SIZE(MOVES)

#define CAST(name, FROM, TO, FORMULA)                                                                  \
    KERNEL(name) {                                                                                     \
        OPERAND(0) OPERAND(1)                                                                          \
        if (step0 == sizeof(FROM) && step1 == sizeof(TO)) {                                            \
            const FROM *restrict from = (const FROM *)args0;                                           \
            TO *restrict to = (TO *)args1;                                                             \
            EACH { FROM a = from[i]; to[i] = FORMULA; }                                                \
        } else EACH { FROM a = AT(FROM, 0); AT(TO, 1) = FORMULA; }                                     \
    }

/* A float that is out of range becomes whatever the processor makes of it. The recorder compares that with NumPy. */
#define FLOAT_CASTS(DO, f, T, VALUE)                                                                   \
    DO(f##_to_b1, T, uint8_t, a != 0) DO(f##_to_f4, T, float, VALUE) DO(f##_to_f8, T, double, VALUE)   \
    DO(f##_to_c8, T, pyws_c8, ((pyws_c8){VALUE, 0})) DO(f##_to_c16, T, pyws_c16, ((pyws_c16){VALUE, 0})) \
    DO(f##_to_i1, T, int8_t, (int32_t)(VALUE)) DO(f##_to_u1, T, uint8_t, (int32_t)(VALUE))             \
    DO(f##_to_i2, T, int16_t, (int32_t)(VALUE)) DO(f##_to_u2, T, uint16_t, (int32_t)(VALUE))           \
    DO(f##_to_i4, T, int32_t, VALUE) DO(f##_to_i8, T, int64_t, VALUE)
#define INTEGER_CASTS(DO, f, T, VALUE)                                                                 \
    FLOAT_CASTS(DO, f, T, VALUE) DO(f##_to_u4, T, uint32_t, VALUE) DO(f##_to_u8, T, uint64_t, VALUE)
#define EACH_CAST(DO)                                                                                  \
    INTEGER_CASTS(DO, b1, uint8_t, a != 0)                                                             \
    INTEGER_CASTS(DO, i1, int8_t, a) INTEGER_CASTS(DO, u1, uint8_t, a)                                 \
    INTEGER_CASTS(DO, i2, int16_t, a) INTEGER_CASTS(DO, u2, uint16_t, a)                               \
    INTEGER_CASTS(DO, i4, int32_t, a) INTEGER_CASTS(DO, u4, uint32_t, a)                               \
    INTEGER_CASTS(DO, i8, int64_t, a) INTEGER_CASTS(DO, u8, uint64_t, a)                               \
    FLOAT_CASTS(DO, f4, float, a) FLOAT_CASTS(DO, f8, double, a)                                       \
    DO(c8_to_c16, pyws_c8, pyws_c16, ((pyws_c16){a.real, a.imag}))                                     \
    DO(c16_to_c8, pyws_c16, pyws_c8, ((pyws_c8){a.real, a.imag}))
EACH_CAST(CAST)

#if defined(__x86_64__) && defined(__linux__) && !defined(__SANITIZE_THREAD__)
#define WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST
#endif

/* NumPy's pairwise sum: eight running sums over up to 128 numbers, and above that, halves rounded to 8. */
#define SUMS(f, T)                                                                                     \
    WIDEST static T pairwise_##f(const T *from, size_t count) {                                        \
        typedef T four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));     \
        size_t half = count / 16 * 8, i = 8;                                                           \
        if (count > 128) return pairwise_##f(from, half) + pairwise_##f(from + half, count - half);    \
        four r = *(const four *)from, s = *(const four *)(from + 4);                                   \
        for (; i + 8 <= count; i += 8) r += *(const four *)(from + i), s += *(const four *)(from + i + 4); \
        T sum = ((r[0] + r[1]) + (r[2] + r[3])) + ((s[0] + s[1]) + (s[2] + s[3]));                     \
        for (; i < count; i++) sum += from[i];                                                         \
        return sum;                                                                                    \
    }                                                                                                  \
    /* Adds the sum of a contiguous run to the first operand. */                                       \
    KERNEL(sum_pairwise_##f) {                                                                         \
        const T *from = (const T *)args[1];                                                            \
        T sum = 0;                                                                                     \
        if (counts[0] >= 8) sum = pairwise_##f(from, counts[0]);                                       \
        else EACH sum += from[i];                                                                      \
        *(T *)args[0] += sum;                                                                          \
    }                                                                                                  \
    /* Adds in order, also into a single total, where NumPy's loop would go pairwise. */               \
    WIDEST KERNEL(sum_in_order_##f) {                                                                  \
        OPERAND(0) OPERAND(1)                                                                          \
        if (step0 == sizeof(T) && step1 == sizeof(T)) EACH NEXT(T, 0) += NEXT(T, 1);                   \
        else if (step0) EACH AT(T, 0) += AT(T, 1);                                                     \
        else { T sum = *(T *)args0; EACH sum += AT(T, 1); *(T *)args0 = sum; }                         \
    }
SUMS(f4, float) SUMS(f8, double)

#define LISTED(name, ...) {#name, (void *)name},
#define LISTED_MOVES(N) LISTED(copy_##N, ) LISTED(where_##N, ) LISTED(copy_where_##N, )
static const pyws_named_kernel pyws_kernels[] = {
    EACH_SIZE(LISTED_MOVES)
    EACH_CAST(LISTED)
    LISTED(sum_pairwise_f4, ) LISTED(sum_pairwise_f8, ) LISTED(sum_in_order_f4, ) LISTED(sum_in_order_f8, )
    {NULL, NULL},
};
