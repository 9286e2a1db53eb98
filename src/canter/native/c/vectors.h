// A vector of as many floats as the instruction set has. Arithmetic uses C's own operators.
#pragma once

#include <string.h>

#include "kernels.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define REGISTERS 32
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define square_root _mm512_sqrt_ps
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define REGISTERS 16
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#define square_root _mm256_sqrt_ps
#else
#include <arm_neon.h>
#define LANES 4
#define REGISTERS 32
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#define square_root vsqrtq_f32
#endif

// Where arguments are constants, these two turn small loops and arrays into registers.
#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define BY_FOURS _Pragma("GCC unroll 4")
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));

INLINE Vector splat(float value) { return value - (Vector){0}; }

INLINE Vector load(const float *from) {
    Vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store(float *to, Vector vector) { memcpy(to, &vector, sizeof vector); }

// These two touch at most `count` floats, and the other lanes load as zero. AddressSanitizer does
// not see masked instructions, so it gets the plain form.
INLINE Vector load_some(const float *from, Size count) {
    if (count >= LANES) return load(from);
#if LANES == 16 && !defined(__SANITIZE_ADDRESS__)
    return _mm512_maskz_loadu_ps((__mmask16)((1 << larger(count, 0)) - 1), from);
#elif LANES == 8 && !defined(__SANITIZE_ADDRESS__)
    return _mm256_maskload_ps(from, (__m256i)((Mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count));
#else
    Vector vector = {0};
    for (int lane = 0; lane < count; lane++) vector[lane] = from[lane];
    return vector;
#endif
}

INLINE void store_some(float *to, Vector vector, Size count) {
    if (count >= LANES) {
        store(to, vector);
        return;
    }
#if LANES == 16 && !defined(__SANITIZE_ADDRESS__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1 << larger(count, 0)) - 1), vector);
#else
    for (int lane = 0; lane < count; lane++) to[lane] = vector[lane];
#endif
}

// Runs a statement for each vector of a range of columns. `some` is how many floats it has. The
// statement is written out twice, so that the loop over whole vectors has no test for the last.
#define FOR_VECTORS(range, ...)                                   \
    do {                                                          \
        Size column = (range).first;                              \
        for (; column + LANES <= (range).end; column += LANES) {  \
            const Size some = LANES;                              \
            __VA_ARGS__                                           \
        }                                                         \
        if (column < (range).end) {                               \
            const Size some = (range).end - column;               \
            __VA_ARGS__                                           \
        }                                                         \
    } while (0)
#define GET(array) load_some((array) + column, some)
#define SET(array, values) store_some((array) + column, values, some)

INLINE Vector load_bytes(const uint8_t *from, Size count) {
    uint8_t bytes __attribute__((vector_size(LANES))) = {0};
    if (count >= LANES) memcpy(&bytes, from, LANES);
    else {
        for (int lane = 0; lane < count; lane++) bytes[lane] = from[lane];
    }
    return __builtin_convertvector(__builtin_convertvector(bytes, Mask), Vector);
}

// The empty statement keeps the compiler from calling memcpy, which is slow for a few floats.
INLINE void copy(float *to, const float *from, Size count) {
    FOR_VECTORS(((Range){0, count}), SET(to, GET(from)); __asm__(""););
}

INLINE void add_into(float *to, const float *from, Size count) {
    FOR_VECTORS(((Range){0, count}), SET(to, GET(to) + GET(from)););
}

static inline void fill_with_zeros(float *to, Size count) {
    memset(to, 0, (size_t)count * sizeof *to);
}

INLINE Vector where(Mask mask, Vector chosen, Vector otherwise) {
    return (Vector)((mask & (Mask)chosen) | (~mask & (Mask)otherwise));
}

// NaN passes through these, so that a run which has diverged is noticed.
INLINE Vector at_least(Vector values, float low) { return where(values < low, splat(low), values); }

INLINE Vector within(Vector values, float limit) {
    return at_least(where(values > limit, splat(limit), values), -limit);
}

// A minimax fit of tanh(x) / x on [0, 7.9], beyond which tanh rounds to 1. Its error is under 4e-7.
INLINE Vector hyperbolic_tangent(Vector values) {
    Vector x = within(values, 7.9f), s = x * x;
    Vector above =
        ((1.548963552e-8f * s + 2.206694279e-5f) * s + 3.581643274e-3f) * s + 0.1345285868f;
    Vector below =
        ((8.623719292e-7f * s + 3.427984249e-4f) * s + 2.620233858e-2f) * s + 0.4678618844f;
    return x * (above * s + 1.0f) / (below * s + 1.0f);
}

INLINE Vector sigmoid(Vector values) { return 0.5f + 0.5f * hyperbolic_tangent(0.5f * values); }

// Zeroes all but the first `count` lanes.
INLINE Vector only(Size count, Vector values) {
    for (Size lane = count; lane < LANES; lane++) values[lane] = 0;
    return values;
}

INLINE float sum_of(Vector values) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) {
        values = __builtin_shufflevector(values, values, ZIP_LOW) +
                 __builtin_shufflevector(values, values, ZIP_HIGH);
    }
    return values[0];
}

// Lane i of the result is the sum of the lanes of rows[i].
INLINE Vector sums_of(Vector rows[LANES]) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) {
            rows[i] = __builtin_shufflevector(rows[i], rows[i + half], ZIP_LOW) +
                      __builtin_shufflevector(rows[i], rows[i + half], ZIP_HIGH);
        }
    }
    return rows[0];
}

// Zipping the upper half of the rows with the lower, log₂(LANES) times, transposes a square.
INLINE void transpose(Vector rows[LANES]) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) {
        Vector zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}

// A word is 32 bits of an operand: one float, or two bfloat16 numbers that are neighbours along the
// sum. Words travel as floats, so one piece of code moves and multiplies both kinds.
#ifdef __AVX512BF16__
#define HAS_BFLOAT16 true

// From 2 × LANES consecutive numbers.
INLINE Vector pair_neighbours(Vector first, Vector second) {
    return (Vector)_mm512_cvtne2ps_pbh(second, first);
}

// Each word takes one number from each vector.
INLINE Vector pair_lanes(Vector even, Vector odd) {
    const Mask halves = (Mask){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001;
    return (Vector)_mm512_permutexvar_epi16((__m512i)(halves + (16 << 16)),
                                            (__m512i)pair_neighbours(even, odd));
}

INLINE Vector add_paired_products(Vector sum, const float *word, Vector words) {
    int32_t bits;
    memcpy(&bits, word, sizeof bits);
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(bits), (__m512bh)words);
}
#else
#define HAS_BFLOAT16 false
#define pair_neighbours(first, second) ((void)(second), (first))  // None of these is reached.
#define pair_lanes(even, odd) ((void)(odd), (even))
#define add_paired_products(sum, word, words) (sum)
#endif
