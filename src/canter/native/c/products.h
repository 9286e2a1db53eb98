// Matrix products of any size, cut into blocks for the cache.
#pragma once

#include "packing.h"
#include "tiles.h"

// out[rows, columns] = activation(left × right + bias), or with `adds`, out += left × right.
typedef struct {
    Size columns, depth;
    Operand left, right;
    float *out;
    const float *bias;
    Size activation;
    bool bfloat16, adds;
} Product;

typedef struct {
    Range rows, columns;
} Part;

enum {
    BLOCK_SIDE = 256,
    FEW_ROWS = 8,
    // The words of a sum that one block takes. A tile's panels then stay in the first-level cache.
    BLOCK_WORDS = LANES < 16 ? 256 : 128,
    AMX_BLOCK_WORDS = 256,
    LINE_FLOATS = 16,  // Threads cut columns between cache lines, so that none is written by two.
};

// One of `parts` parts of an output. With columns, no two threads pack the same right operand.
static inline Part tile_of(Size rows, Size columns, Size index, Size parts) {
    const bool is_narrow = columns < 2 * LINE_FLOATS * parts;
    if (is_narrow) return (Part){range_of(rows, 2, index, parts), {0, columns}};
    return (Part){{0, rows}, range_of(columns, LINE_FLOATS, index, parts)};
}

static inline Size packed_size(Size columns, Size depth) {
    return round_up(columns, LANES) * round_up(depth, LANES);
}

// A block whose right operand is `panels`, which `pack_right` has filled in float32.
static inline Block packed_block(const float *panels, Size rows, Size columns, Size depth) {
    return (Block){
        .rows = rows, .columns = columns, .words = depth, .left_word_stride = 1,
        .right = panels, .right_panel_stride = round_up(depth, LANES) * LANES,
        .right_word_stride = LANES,
    };
}

static inline Block block_of(const Product *product, Size row, Size rows, Size column,
                             Size columns) {
    float *out = product->out + row * product->columns + column;
    return (Block){
        .rows = rows,
        .columns = columns,
        .start = product->adds   ? out
                 : product->bias ? product->bias + column
                                 : NULL,
        .start_stride = product->adds ? product->columns : 0,
        .out = out,
        .out_stride = product->columns,
    };
}

static void multiply_in_blocks(Thread thread, const Product *product, Size row, Size column,
                               Block block) {
    const bool paired = HAS_BFLOAT16 && product->bfloat16;
#ifdef __AMX_BF16__
    const Size step = paired ? 2 * AMX_BLOCK_WORDS : BLOCK_WORDS;
#else
    const Size step = paired ? 2 * BLOCK_WORDS : BLOCK_WORDS;
#endif
    // Packing would not pay for a matrix that is narrow already, or that only a few rows read.
    const bool is_ready = !paired && product->right.line_stride == 1 &&
                          block.columns % LANES == 0 &&
                          (product->right.depth_stride <= 64 || block.rows <= FEW_ROWS);
    Size most_words = round_up(divide_up(smaller(step, product->depth), paired ? 2 : 1), LANES);
    float *rights = is_ready ? NULL : borrow(&thread, round_up(block.columns, LANES) * most_words);
    float *lefts = paired ? borrow(&thread, round_up(block.rows, LANES) * most_words) : NULL;
    if (has_failed(thread)) return;
    for (Size done = 0; done < product->depth; done += step) {
        Size depth = smaller(step, product->depth - done);
        Operand left = moved(product->left, row, done), right = moved(product->right, column, done);
        block.words = paired ? divide_up(depth, 2) : depth;
        Size padded = round_up(block.words, LANES);
        if (!is_ready) pack_right(rights, right, block.columns, depth, paired);
        block.right = is_ready ? right.data : rights;
        block.right_panel_stride = is_ready ? LANES : padded * LANES;
        block.right_word_stride = is_ready ? right.depth_stride : LANES;
        if (done + depth == product->depth) block.activation = product->activation;
        if (paired) pack_left(lefts, left, block.rows, depth);
        block.left = paired ? lefts : left.data;
        block.left_row_stride = paired ? padded : left.line_stride;
        block.left_word_stride = paired ? 1 : left.depth_stride;
        if (paired) multiply_bfloat16(&block);
        else multiply_float32(&block);
        block.start = block.out;
        block.start_stride = block.out_stride;
    }
}

// For very few columns, such as a critic's one value, which would leave most lanes of a tile empty.
static void multiply_by_dots(Thread thread, const Product *product, Size row, Block block) {
    const Size depth = product->depth, length = round_up(depth, LANES);
    const Size stride = product->left.line_stride;
    float *lines = borrow(&thread, block.columns * length);
    // The results are written in one go, since another core may be writing just beside them.
    float *results = borrow(&thread, block.rows * block.columns);
    if (has_failed(thread)) return;
    for (Size column = 0; column < block.columns; column++) {
        float *line = lines + column * length;
        store(line + length - LANES, splat(0));
        if (product->right.depth_stride == 1) {
            copy(line, moved(product->right, column, 0).data, depth);
        } else {
            for (Size i = 0; i < depth; i++) line[i] = *moved(product->right, column, i).data;
        }
    }
    for (Size first = 0; first < block.rows; first += LANES) {
        const Size rows = smaller(LANES, block.rows - first);
        const float *left = moved(product->left, row + first, 0).data;
        for (Size column = 0; column < block.columns; column++) {
            Vector sums[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) sums[r] = splat(0);
            for (Size i = 0; i < depth; i += LANES) {
                Vector right = load(lines + column * length + i);
                if (rows == LANES && i + LANES <= depth) {
                    UNROLLED for (int r = 0; r < LANES; r++) {
                        sums[r] += load(left + r * stride + i) * right;
                    }
                    continue;
                }
                UNROLLED for (int r = 0; r < LANES; r++) {
                    if (r < rows) sums[r] += load_some(left + r * stride + i, depth - i) * right;
                }
            }
            Vector dots = sums_of(sums);
            if (product->bias) dots += product->bias[column];
            dots = activate(product->activation, dots);
            for (Size r = 0; r < rows; r++) results[(first + r) * block.columns + column] = dots[r];
        }
    }
    copy(block.out, results, block.rows * block.columns);
}

static inline bool is_thin(Size columns) { return columns <= LANES / 2; }

// A thin product is never cut across its columns, which are fewer than a cache line has.
static void multiply(Thread thread, const Product *product, Part part) {
    const bool is_dots = is_thin(product->columns) && product->left.depth_stride == 1;
    for (Size column = part.columns.first; column < part.columns.end; column += BLOCK_SIDE) {
        for (Size row = part.rows.first; row < part.rows.end; row += BLOCK_SIDE) {
            const Block block = block_of(product, row, smaller(BLOCK_SIDE, part.rows.end - row),
                                         column, smaller(BLOCK_SIDE, part.columns.end - column));
            if (is_dots && !product->adds) multiply_by_dots(thread, product, row, block);
            else multiply_in_blocks(thread, product, row, column, block);
        }
    }
}
