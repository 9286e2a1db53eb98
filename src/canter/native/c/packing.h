// Copies a block of a matrix into the order in which tiles read it, padded with zeros.
#pragma once

#include "vectors.h"

// An operand of a product. `depth` counts along the sum, and `line` across it: the rows of the
// left operand, or the columns of the right. One of the two strides is 1.
typedef struct {
    const float *data;
    Size line_stride, depth_stride;
} Operand;

static inline Operand moved(Operand operand, Size line, Size depth) {
    operand.data += line * operand.line_stride + depth * operand.depth_stride;
    return operand;
}

// `paired` means bfloat16, with two numbers in each word.
// Reads LANES lines of LANES words. Each vector runs in the direction that is contiguous.
INLINE void read_square(Vector square[LANES], Operand from, Size lines, Size depth,
                        const bool along_depth, const bool paired) {
    UNROLLED for (Size i = 0; i < LANES; i++) {
        if (along_depth) {
            const float *line = from.data + i * from.line_stride;
            Size count = i < lines ? depth : 0;
            square[i] = load_some(line, count);
            if (paired) {
                square[i] = pair_neighbours(square[i], load_some(line + LANES, count - LANES));
            }
        } else {
            Size step = paired ? 2 * i : i;
            const float *across = from.data + step * from.depth_stride;
            square[i] = load_some(across, step < depth ? lines : 0);
            if (paired) {
                Vector odd = load_some(across + from.depth_stride, step + 1 < depth ? lines : 0);
                square[i] = pair_lanes(square[i], odd);
            }
        }
    }
}

INLINE void pack_as(float *to, Operand from, Size lines, Size depth, const bool is_left,
                    const bool along_depth, const bool paired) {
    const Size step = paired ? 2 * LANES : LANES;
    Size panels = divide_up(lines, LANES), squares = divide_up(depth, step);
    // The inner loop follows the source's memory.
    for (Size outer = 0; outer < (along_depth ? panels : squares); outer++) {
        for (Size inner = 0; inner < (along_depth ? squares : panels); inner++) {
            Size panel = along_depth ? outer : inner, index = along_depth ? inner : outer;
            Operand corner = moved(from, panel * LANES, index * step);
            Size lines_left = lines - panel * LANES, depth_left = depth - index * step;
            Vector square[LANES];
            if (lines_left >= LANES && depth_left >= step) {
                read_square(square, corner, LANES, step, along_depth, paired);
            } else {
                read_square(square, corner, lines_left, depth_left, along_depth, paired);
            }
            if (along_depth != is_left) transpose(square);
#ifdef __AMX_BF16__
            const bool in_squares = true;
#else
            const bool in_squares = !is_left;
#endif
            float *first = to + panel * squares * LANES * LANES;
            UNROLLED for (Size i = 0; i < LANES; i++) {
                store(first + (in_squares ? index * LANES + i : i * squares + index) * LANES,
                      square[i]);
            }
        }
    }
}

// The right operand becomes panels of LANES columns: [panel][word][column].
static void pack_right(float *to, Operand from, Size columns, Size depth, bool paired) {
    if (HAS_BFLOAT16 && paired) {
        if (from.line_stride == 1) pack_as(to, from, columns, depth, false, false, true);
        else pack_as(to, from, columns, depth, false, true, true);
    } else {
        if (from.line_stride == 1) pack_as(to, from, columns, depth, false, false, false);
        else pack_as(to, from, columns, depth, false, true, false);
    }
}

// The left operand is packed only for bfloat16: as [row][word], or for AMX as squares of that.
static void pack_left(float *to, Operand from, Size rows, Size depth) {
    if (from.depth_stride == 1) pack_as(to, from, rows, depth, true, true, true);
    else pack_as(to, from, rows, depth, true, false, true);
}
