// Matrix products of any size: cut into parts for threads, and into blocks for the cache.
#pragma once

#include "packing.h"
#include "tiles.h"

// out[rows, columns] = activation(left × right + bias), or with `adds`, out += left × right.
typedef struct {
    Size rows, columns, depth;
    Operand left, right;
    float *out;
    const float *bias;
    Size activation;
    bool bfloat16, adds;
} Product;

enum {
    PART_SIDE = 256,
    FEW_ROWS = 8,
    CACHED_WEIGHTS = 1 << 18,
    // The words of a sum that one block takes. A tile's panels then stay in the first-level cache.
    BLOCK_WORDS = 128,
    AMX_BLOCK_WORDS = 256,
    SMALLEST_SHARED_WORK = 1 << 22,  // Multiplications that repay the waking of another thread.
};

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

static bool has_few_sparse_rows(const Product *product) {
    const Size depth = product->depth;
    if (product->rows > FEW_ROWS || depth * product->columns <= CACHED_WEIGHTS) return false;
    if (product->bfloat16 || product->right.line_stride != 1) return false;
    Size zeros = 0;
    for (Size i = 0; i < depth; i++) zeros += *moved(product->left, 0, i).data == 0;
    return 2 * zeros > depth;
}

// Acting multiplies a few rows by a large matrix, and its time goes on reading that matrix. After a
// ReLU most inputs are zero in every row, and their weights are left unread. No sum changes.
static void multiply_few_rows(const Product *product, Size row, Size column, Block block) {
    const Size width = round_up(block.columns, LANES), stride = width + LANES;
    float lefts[BLOCK_WORDS][FEW_ROWS], *rights = borrow(BLOCK_WORDS * stride);
    block.left = lefts[0];
    block.left_row_stride = 1;
    block.left_word_stride = FEW_ROWS;
    block.right = rights;
    block.right_panel_stride = LANES;
    block.right_word_stride = stride;
    for (Size done = 0; done < product->depth; done += BLOCK_WORDS) {
        const Size end = smaller(done + BLOCK_WORDS, product->depth);
        const float *needed[BLOCK_WORDS];
        block.words = 0;
        for (Size i = done; i < end; i++) {
            bool is_needed = false;
            for (Size r = 0; r < block.rows; r++) {
                lefts[block.words][r] = *moved(product->left, row + r, i).data;
                is_needed |= lefts[block.words][r] != 0;
            }
            needed[block.words] = moved(product->right, column, i).data;
            block.words += is_needed;
        }
        for (Size word = 0; word < block.words; word++) {
            const float *ahead = needed[smaller(word + 4, block.words - 1)];
            for (Size i = 0; i < width; i += LANES) {
                __builtin_prefetch(ahead + i);
                store(rights + word * stride + i, load_some(needed[word] + i, block.columns - i));
            }
        }
        if (end == product->depth) block.activation = product->activation;
        multiply_float32(&block);
        block.start = block.out;
        block.start_stride = block.out_stride;
    }
    give_back(rights);
}

static void multiply_in_blocks(const Product *product, Size row, Size column, Block block) {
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
    float *rights = is_ready ? NULL : borrow(round_up(block.columns, LANES) * most_words);
    float *lefts = paired ? borrow(round_up(block.rows, LANES) * most_words) : NULL;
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
    give_back(rights);
    give_back(lefts);
}

// For very few columns, such as a critic's one value, which would leave most lanes of a tile empty.
static void multiply_by_dots(const Product *product, Size row, Block block) {
    const Size depth = product->depth, length = round_up(depth, LANES);
    const Size stride = product->left.line_stride;
    float *lines = borrow(block.columns * length);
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
            float *out = block.out + first * block.out_stride + column;
            for (Size r = 0; r < rows; r++) out[r * block.out_stride] = dots[r];
        }
    }
    give_back(lines);
}

static inline bool is_thin(Size columns) { return columns <= LANES / 2; }

// Up to two products that may run side by side, each cut into parts of [height, width].
typedef struct {
    const Product *products;
    Size heights[2], widths[2], counts[2];
} Parts;

static void multiply_part(void *context, Size index) {
    const Parts *parts = context;
    const int which = index >= parts->counts[0];
    if (which) index -= parts->counts[0];
    const Product *product = &parts->products[which];
    Size height = parts->heights[which], width = parts->widths[which];
    Size across = divide_up(product->columns, width);
    Size row = index / across * height, column = index % across * width;
    Block block = block_of(product, row, smaller(height, product->rows - row), column,
                           smaller(width, product->columns - column));
    if (is_thin(product->columns) && product->left.depth_stride == 1 && !product->adds) {
        multiply_by_dots(product, row, block);
    } else if (has_few_sparse_rows(product)) {
        multiply_few_rows(product, row, column, block);
    } else {
        multiply_in_blocks(product, row, column, block);
    }
}

static void multiply(const Product *products, int count, Threads *threads) {
    Parts parts = {.products = products};
    Size work = 0;
    for (int i = 0; i < count; i++) {
        work += products[i].rows * products[i].columns * products[i].depth;
    }
    Size wanted = work < SMALLEST_SHARED_WORK ? 1 : thread_count(threads);
    wanted = smaller(wanted, 1 + work / SMALLEST_SHARED_WORK);
    for (int i = 0; i < count; i++) {
        Size rows = products[i].rows, columns = products[i].columns;
        Size height = smaller(rows, PART_SIDE), width = smaller(columns, PART_SIDE);
        for (;;) {
            parts.counts[i] = divide_up(rows, height) * divide_up(columns, width);
            if (parts.counts[i] * count >= wanted || larger(height, width) <= 64) break;
            if (height >= width) height = round_up(height / 2, 32);
            else width = round_up(width / 2, 64);
        }
        parts.heights[i] = height;
        parts.widths[i] = width;
    }
    run_tasks(wanted > 1 ? threads : NULL, parts.counts[0] + parts.counts[1], multiply_part,
              &parts);
}
