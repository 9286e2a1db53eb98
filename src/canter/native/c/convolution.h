// Convolutions with ReLU, on [images, height, width, channels]: a dense layer whose rows are the
// windows of all output positions, a few images at a time. In float32 the products read and write
// the windows where they lie. bfloat16 has to round them, so it copies each into a row first.
// Padding and the order of a window's numbers are those of `convolve` in policy/blocks/images.py.
#pragma once

#include "layers.h"

typedef struct {
    Size images, height, width, channels, filters, kernel_size, stride, source, clips, bfloat16;
} Convolution;

enum {
    WINDOW_FLOATS = 1 << 17,  // In all the windows of a group of images, unless one has more.
    // Each share of the images has a gradient of its own. Their number follows from the work, so
    // that the sum does not depend on the threads. More shares suit more threads.
    SHARES = 8,
    SHARES_OF_MUCH_WORK = 16,
    MUCH_WORK = 1 << 28,
};

typedef struct {
    Convolution layer;
    Size padded_row, padded_size;  // Of an image, in floats.
    bool is_copied;                // Whether images need padding or standardising.
    Size positions, window;        // In an image's output; the floats in one window.
    Size run;                      // A window is runs of floats that lie side by side in the image.
    Size shares, group;            // Shares of the images; images at once.
    // Where each window starts in a group of padded images, and each number in a window.
    int32_t *corners, *offsets;
    const void *x;
    const float *mean, *scale, *weight, *bias, *dy;
    float *y, *dx, *gradients;
    float *panels;  // The weight, packed for the tiles.
} Plan;

static Plan plan_convolution(Thread *thread, const Size *sizes, void *const *buffers) {
    const Convolution layer = *(const Convolution *)sizes;
    const Size stride = layer.stride, span = layer.kernel_size / stride;
    const Size across = divide_up(layer.width, stride) - span + 1;
    Plan plan = {.layer = layer, .x = buffers[0], .mean = buffers[1], .scale = buffers[2]};
    plan.weight = buffers[3];
    plan.padded_row = round_up(layer.width, stride) * layer.channels;
    plan.padded_size = round_up(layer.height, stride) * plan.padded_row;
    plan.is_copied = layer.source != FEATURES || layer.height % stride || layer.width % stride;
    plan.positions = (divide_up(layer.height, stride) - span + 1) * across;
    plan.window = layer.kernel_size * layer.kernel_size * layer.channels;
    const Size windows = plan.positions * plan.window;
    const Size work = layer.images * windows * layer.filters;
    if (threads_for(*thread, work) == 1) thread->team = 1;
    plan.shares = smaller(layer.images, work > MUCH_WORK ? SHARES_OF_MUCH_WORK : SHARES);
    plan.group = larger(1, smaller(divide_up(layer.images, plan.shares), WINDOW_FLOATS / windows));
    plan.corners = (int32_t *)borrow(thread, plan.group * plan.positions + plan.window);
    if (!plan.corners) return plan;
    const Size step = stride * layer.channels;
    int32_t *next = plan.corners;
    for (Size image = 0; image < plan.group; image++) {
        for (Size y = 0; y < plan.positions / across; y++) {
            const Size start = image * plan.padded_size + y * stride * plan.padded_row;
            for (Size x = 0; x < across; x++) *next++ = (int32_t)(start + x * step);
        }
    }
    // With a stride of 1, a whole row of the window is one run.
    const Size blocks_across = stride == 1 ? 1 : span;
    plan.run = layer.kernel_size / blocks_across * layer.channels;
    plan.offsets = next;
    for (Size i = 0; i < plan.window / plan.run; i++) {
        const Size block = i / stride, row = block / blocks_across * stride + i % stride;
        const Size start = row * plan.padded_row + block % blocks_across * plan.run;
        for (Size at = start; at < start + plan.run; at++) *next++ = (int32_t)at;
    }
    return plan;
}

// Writes one image into `padded`, as floats. The margins are left as they are.
static void read_image(const Plan *plan, Size image, float *padded, float *statistics) {
    const Size channels = plan->layer.channels, length = plan->layer.width * channels;
    const Size source = plan->layer.source;
    const uint8_t *bytes = plan->x;
    const float *floats = plan->x;
    float *mean = statistics, *scale = statistics + length;
    for (Size i = 0; source != FEATURES && i < length; i++) {
        mean[i] = i < channels ? plan->mean[image * channels + i] : mean[i - channels];
        scale[i] = i < channels ? plan->scale[image * channels + i] : scale[i - channels];
    }
    const float limit = plan->layer.clips ? NORMALIZED_LIMIT : __builtin_inff();
    for (Size row = 0; row < plan->layer.height; row++) {
        const Size at = (image * plan->layer.height + row) * length;
        float *to = padded + row * plan->padded_row;
        FOR_VECTORS(((Range){0, length}), {
            Vector x = source == BYTE_PIXELS ? load_bytes(bytes + at + column, some)
                                             : GET(floats + at);
            SET(to, source == FEATURES ? x : within((x - GET(mean)) * GET(scale), limit));
        });
    }
}

// Copies each window into its row, or `backwards`, adds each row into its window.
INLINE void move_windows(const Plan plan, Size count, const float *from, float *to,
                         const bool backwards) {
    for (Size row = 0; row < count; row++) {
        for (Size i = 0; i < plan.window; i += plan.run) {
            Size in_image = plan.corners[row] + plan.offsets[i], in_row = row * plan.window + i;
            if (backwards) add_into(to + in_image, from + in_row, plan.run);
            else if (plan.run == LANES) store(to + in_row, load(from + in_image));
            else copy(to + in_row, from + in_image, plan.run);
        }
    }
}

// The block whose left operand is the windows, or with the tables swapped, their transpose.
static void multiply_windows(Block block, Size depth, Size activation) {
    for (Size done = 0; done < depth; done += BLOCK_WORDS) {
        block.words = smaller(BLOCK_WORDS, depth - done);
        if (done + block.words == depth) block.activation = activation;
        multiply_float32(&block);
        block.left_words += BLOCK_WORDS;
        block.right += BLOCK_WORDS * block.right_word_stride;
        block.start = block.out;
        block.start_stride = block.out_stride;
    }
}

static void convolve_group(const Plan *plan, const Layer *layer, const float *padded) {
    Block block = packed_block(plan->panels, layer->rows, plan->layer.filters, plan->window);
    block.left = padded;
    block.left_rows = plan->corners;
    block.left_words = plan->offsets;
    block.start = plan->bias;
    block.out = layer->at.y;
    block.out_stride = plan->layer.filters;
    multiply_windows(block, plan->window, RELU);
}

static void add_weight_gradient(Thread thread, const Plan *plan, const Layer *layer,
                                const float *padded) {
    const Size filters = plan->layer.filters;
    if (plan->layer.bfloat16) {
        const Product product = {
            .columns = filters, .depth = layer->rows,
            .left = {layer->x, 1, plan->window}, .right = {layer->dz, 1, filters},
            .out = layer->at.dweight, .bfloat16 = true, .adds = true,
        };
        multiply(thread, &product, (Part){{0, plan->window}, {0, filters}});
        return;
    }
    float *panels = borrow(&thread, packed_size(filters, layer->rows));
    if (!panels) return;
    pack_right(panels, (Operand){layer->dz, 1, filters}, filters, layer->rows, false);
    Block block = packed_block(panels, plan->window, filters, layer->rows);
    block.left = padded;
    block.left_rows = plan->offsets;
    block.left_words = plan->corners;
    block.start = block.out = layer->at.dweight;
    block.start_stride = block.out_stride = filters;
    multiply_windows(block, layer->rows, LINEAR);
}

// Adds dz Wᵀ into the windows of `padded`. In bfloat16 that goes by way of `rows`.
static void add_input_gradient(Thread thread, const Plan *plan, const Layer *layer, float *padded,
                               float *rows) {
    const Size filters = plan->layer.filters;
    if (plan->layer.bfloat16) {
        compute_dx(thread, layer, rows, (Part){{0, layer->rows}, {0, plan->window}});
        move_windows(*plan, layer->rows, rows, padded, true);
        return;
    }
    for (Size i = 0; i < plan->window / plan->run; i++) {
        const float *panels = plan->panels + i * packed_size(plan->run, filters);
        Block block = packed_block(panels, layer->rows, plan->run, filters);
        block.left = layer->dz;
        block.left_row_stride = filters;
        block.out = padded + plan->offsets[i * plan->run];
        block.out_rows = plan->corners;
        multiply_float32(&block);
    }
}

static void convolve_share(Thread thread, const void *context, Size share) {
    const Plan *plan = context;
    const Size filters = plan->layer.filters, most_rows = plan->group * plan->positions;
    const Size length = plan->layer.width * plan->layer.channels, height = plan->layer.height;
    const Range own = range_of(plan->layer.images, 1, share, plan->shares);
    float *copies = borrow(&thread, plan->group * plan->padded_size + 2 * length);
    float *rows = borrow(&thread, plan->layer.bfloat16 ? most_rows * plan->window : 0);
    Layer layer = {
        .size = {plan->window, filters, RELU, UNNORMALIZED, plan->layer.bfloat16},
        .at = {.weight = plan->weight, .bias = plan->bias},
        .x = rows,
    };
    if (plan->dy) {
        layer.dz = layer.dn = borrow(&thread, most_rows * filters);
        layer.at.dweight = plan->gradients + share * (plan->window + 1) * filters;
        layer.at.dbias = layer.at.dweight + plan->window * filters;
        fill_with_zeros(layer.at.dweight, (plan->window + 1) * filters);
    }
    if (has_failed(thread)) return;
    for (Size first = own.first; first < own.end; first += plan->group) {
        Size images = smaller(plan->group, own.end - first), floats = images * plan->padded_size;
        const Size at = first * plan->positions * filters, in_x = first * height * length;
        if (plan->padded_size > height * length) fill_with_zeros(copies, floats);
        for (Size i = 0; plan->is_copied && i < images; i++) {
            read_image(plan, first + i, copies + i * plan->padded_size, copies + floats);
        }
        const float *padded = plan->is_copied ? copies : (const float *)plan->x + in_x;
        layer.rows = images * plan->positions;
        layer.at.y = plan->y + at;
        const Part all = {{0, layer.rows}, {0, filters}};
        if (plan->layer.bfloat16) move_windows(*plan, layer.rows, padded, rows, false);
        if (!plan->dy) {
            if (plan->layer.bfloat16) compute_outputs(thread, &layer, all);
            else convolve_group(plan, &layer, padded);
            continue;
        }
        compute_dz(thread, &layer, plan->dy + at, all);
        add_rows(layer.at.dbias, layer.dz, layer.rows, filters, all.columns);
        add_weight_gradient(thread, plan, &layer, padded);
        if (!plan->dx) continue;
        float *dx = plan->dx + in_x;
        fill_with_zeros(plan->is_copied ? copies : dx, floats);
        add_input_gradient(thread, plan, &layer, plan->is_copied ? copies : dx, rows);
        for (Size row = 0; plan->is_copied && row < images * height; row++) {
            const Size from = row / height * plan->padded_size + row % height * plan->padded_row;
            copy(dx + row * length, copies + from, length);
        }
    }
}

// x, mean, scale, weight, bias → y. The mean and scale are [images, channels], for pixels.
static void convolution(Thread thread, const Size *sizes, void *const *buffers) {
    Plan plan = plan_convolution(&thread, sizes, buffers);
    const Size filters = plan.layer.filters;
    plan.bias = buffers[4];
    plan.y = buffers[5];
    plan.panels = borrow(&thread, packed_size(filters, plan.window));
    if (has_failed(thread)) return;
    if (!plan.layer.bfloat16) {
        pack_right(plan.panels, (Operand){plan.weight, 1, filters}, filters, plan.window, false);
    }
    run_tasks(thread, plan.shares, convolve_share, &plan);
}

// x, mean, scale, weight, y, dy → dx, dweight, dbias. Pixels have no dx.
static void convolution_backward(Thread thread, const Size *sizes, void *const *buffers) {
    Plan plan = plan_convolution(&thread, sizes, buffers);
    if (has_failed(thread)) return;
    const Size filters = plan.layer.filters, weights = plan.window * filters;
    const Size runs = plan.window / plan.run, each = packed_size(plan.run, filters);
    plan.y = buffers[4];
    plan.dy = buffers[5];
    plan.dx = buffers[6];
    plan.panels = borrow(&thread, runs * each);
    plan.gradients = borrow(&thread, plan.shares * (weights + filters));
    if (has_failed(thread)) return;
    for (Size i = 0; plan.dx && !plan.layer.bfloat16 && i < runs; i++) {
        const Operand transposed = {plan.weight + i * plan.run * filters, filters, 1};
        pack_right(plan.panels + i * each, transposed, plan.run, filters, false);
    }
    run_tasks(thread, plan.shares, convolve_share, &plan);
    for (Size share = 1; share < plan.shares; share++) {
        add_into(plan.gradients, plan.gradients + share * (weights + filters), weights + filters);
    }
    copy(buffers[7], plan.gradients, weights);
    copy(buffers[8], plan.gradients + weights, filters);
}
