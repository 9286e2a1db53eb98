// Multiplies one block whose operands are in the cache, a tile of registers at a time.
#pragma once

#include "vectors.h"

// out = activation(start + left × right). Strides and `words`, the length of the sum, are in words.
typedef struct {
    Size rows, columns, words;
    const float *left, *right;
    Size left_row_stride, left_word_stride, right_panel_stride, right_word_stride;
    const float *start;  // NULL for zeros. A stride of 0 makes it a bias.
    float *out;
    Size start_stride, out_stride;
    Size activation;
    // If given, these say where each row and each word is, in place of the strides. That lets a
    // convolution read its windows where they lie. With `out_rows`, the product is added to `out`.
    const int32_t *left_rows, *left_words, *out_rows;
} Block;

INLINE Vector activate(Size activation, Vector values) {
    if (activation == TANH) return hyperbolic_tangent(values);
    return activation == RELU ? at_least(values, 0) : values;
}

enum { SCATTERED = -1 };  // In place of an activation, for a block with `out_rows`.

INLINE void finish(const Block *block, const Size activation, Size row, Size column, Vector sum,
                   Size count) {
    if (activation == SCATTERED) {
        float *out = block->out + block->out_rows[row] + column;
        store_some(out, load_some(out, count) + sum, count);
        return;
    }
    if (block->start) sum += load_some(block->start + row * block->start_stride + column, count);
    store_some(block->out + row * block->out_stride + column, activate(activation, sum), count);
}

#define MOST_PANELS (REGISTERS / 8)

// It takes a copy of the block, or each store would make the compiler read the block again.
INLINE void finish_tile(const Block block, const Size activation, Size row, Size column,
                        const int rows, const int panels, Vector sums[][MOST_PANELS]) {
    UNROLLED for (int p = 0; p < panels; p++) {
        Size at = column + p * LANES, count = p + 1 < panels ? LANES : block.columns - at;
        UNROLLED for (int r = 0; r < rows; r++) {
            finish(&block, activation, row + r, at, sums[r][p], count);
        }
    }
}

// How the left operand lies in memory: each row's words side by side, each word's rows, or neither.
enum { BY_ROWS, BY_WORDS, BY_TABLES };

// Every sum is taken in the same order, whatever tile it is in. So a row's result does not depend
// on its place in the batch, which keeps PPO's first ratio at 1.
INLINE void multiply_tile(const Block *restrict block, Size row, Size column, const int rows,
                          const int panels, const int layout, const bool paired) {
    Vector sums[8][MOST_PANELS];
    const float *lefts[8];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int p = 0; p < panels; p++) sums[r][p] = splat(0);
        // Another core may have these lines, and they can be on their way while the tile is summed.
        __builtin_prefetch(block->out + (row + r) * block->out_stride + column, 1);
        lefts[r] = block->left + (layout == BY_TABLES ? block->left_rows[row + r]
                                  : layout == BY_ROWS ? (row + r) * block->left_row_stride
                                                      : row + r);
        // Hides how the rows are related, or the compiler would find each from the one before.
        if (layout != BY_WORDS) __asm__("" : "+r"(lefts[r]));
    }
    const float *right = block->right + column / LANES * block->right_panel_stride;
    const Size step = layout == BY_WORDS ? block->left_word_stride : 1;
    BY_FOURS for (Size at = 0, end = block->words * step; at < end; at += step) {
        Vector across[MOST_PANELS];
        UNROLLED for (int p = 0; p < panels; p++) {
            across[p] = load(right + p * block->right_panel_stride);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            const float *word = lefts[r] + (layout == BY_TABLES ? block->left_words[at] : at);
            UNROLLED for (int p = 0; p < panels; p++) {
                if (paired) sums[r][p] = add_paired_products(sums[r][p], word, across[p]);
                else sums[r][p] += *word * across[p];
            }
        }
        right += block->right_word_stride;
        // Or the compiler would load several words at once, and run out of registers.
        __asm__ volatile("" : "+r"(right) : : "memory");
    }
    const bool scatters = layout == BY_ROWS && block->out_rows;
    if (scatters) finish_tile(*block, SCATTERED, row, column, rows, panels, sums);
    else if (block->activation == TANH) finish_tile(*block, TANH, row, column, rows, panels, sums);
    else if (block->activation == RELU) finish_tile(*block, RELU, row, column, rows, panels, sums);
    else finish_tile(*block, LINEAR, row, column, rows, panels, sums);
}

INLINE void multiply_panels(const Block *block, Size column, const int panels, const int layout,
                            const bool paired) {
    Size row = 0;
    if (panels == MOST_PANELS) {
        // Eight rows are two tiles of four, since a tile of one row waits on its own sums.
        for (; row + 6 <= block->rows && block->rows - row != 8; row += 6) {
            multiply_tile(block, row, column, 6, panels, layout, paired);
        }
    } else {
        for (; row + 8 <= block->rows; row += 8) {
            multiply_tile(block, row, column, 8, panels, layout, paired);
        }
    }
    for (; row + 4 <= block->rows; row += 4) {
        multiply_tile(block, row, column, 4, panels, layout, paired);
    }
    for (; row < block->rows; row++) multiply_tile(block, row, column, 1, panels, layout, paired);
}

INLINE void multiply_tiles(const Block *block, const int layout, const bool paired) {
    for (Size column = 0; column < block->columns;) {
        Size panels = divide_up(block->columns - column, LANES);
        panels = panels >= MOST_PANELS ? MOST_PANELS : smaller(panels, 2);
        if (panels == MOST_PANELS) multiply_panels(block, column, MOST_PANELS, layout, paired);
        else if (panels == 2) multiply_panels(block, column, 2, layout, paired);
        else multiply_panels(block, column, 1, layout, paired);
        column += panels * LANES;
    }
}

static void multiply_float32(const Block *block) {
    if (block->left_rows) multiply_tiles(block, BY_TABLES, false);
    else if (block->left_word_stride == 1) multiply_tiles(block, BY_ROWS, false);
    else multiply_tiles(block, BY_WORDS, false);
}

#ifdef __AMX_BF16__
// Eight tiles of 16 × 16 words: four of sums, two of the left operand and two of the right.
static const struct {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

static void multiply_bfloat16(const Block *given) {
    const Block block = *given;
    const Size panel = round_up(block.words, LANES) * LANES;
    _Alignas(64) float sums[2 * LANES][2 * LANES];
    __asm__ volatile("" ::: "memory");  // GCC does not know that loading a tile reads memory.
    _tile_loadconfig(&tile_shapes);
    for (Size row = 0; row < block.rows; row += 2 * LANES) {
        for (Size column = 0; column < block.columns; column += 2 * LANES) {
            Size rows = smaller(block.rows - row, 2 * LANES), columns = block.columns - column;
            // At an edge, the first panel stands in for a missing second one.
            const float *upper = block.left + row / LANES * panel;
            const float *lower = rows > LANES ? upper + panel : upper;
            const float *first = block.right + column / LANES * panel;
            const float *second = columns > LANES ? first + panel : first;
            _tile_zero(0);
            _tile_zero(1);
            _tile_zero(2);
            _tile_zero(3);
            for (Size at = 0; at < panel; at += LANES * LANES) {
                _tile_loadd(4, upper + at, 64);
                _tile_loadd(6, first + at, 64);
                _tile_dpbf16ps(0, 4, 6);
                _tile_loadd(7, second + at, 64);
                _tile_dpbf16ps(1, 4, 7);
                _tile_loadd(5, lower + at, 64);
                _tile_dpbf16ps(2, 5, 6);
                _tile_dpbf16ps(3, 5, 7);
            }
            _tile_stored(0, &sums[0][0], sizeof sums[0]);
            _tile_stored(1, &sums[0][LANES], sizeof sums[0]);
            _tile_stored(2, &sums[LANES][0], sizeof sums[0]);
            _tile_stored(3, &sums[LANES][LANES], sizeof sums[0]);
            for (Size r = 0; r < rows; r++) {
                finish(&block, block.activation, row + r, column, load(sums[r]), columns);
                finish(&block, block.activation, row + r, column + LANES, load(sums[r] + LANES),
                       columns - LANES);
            }
        }
    }
    _tile_release();
}
#else
static void multiply_bfloat16(const Block *block) { multiply_tiles(block, BY_ROWS, true); }
#endif
