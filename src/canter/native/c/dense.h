// Dense layers: y = activation(x W + b), with x as [rows, inputs] and W as [inputs, outputs].
#pragma once

#include "products.h"

typedef struct {
    Size rows, inputs, outputs, activation, bfloat16;
} Dense;

static const float NORMALIZED_LIMIT = 10;  // As in policy/observations.py.

static void forward(Dense layer, const float *x, const float *weight, const float *bias, float *y,
                    Threads *threads) {
    Product product = {
        .rows = layer.rows, .columns = layer.outputs, .depth = layer.inputs,
        .left = {x, layer.inputs, 1}, .right = {weight, 1, layer.outputs},
        .out = y, .bias = bias, .activation = layer.activation, .bfloat16 = layer.bfloat16,
    };
    multiply(&product, 1, threads);
}

INLINE void backward_rows(Size activation, Size width, const int rows, const float *y,
                          const float *dy, float *dz, float *dbias, Size count) {
    Vector sum = load(dbias);
    UNROLLED for (int row = 0; row < rows; row++) {
        Vector gradient = load_some(dy + row * width, count);
        if (activation != LINEAR) {
            Vector value = load_some(y + row * width, count);
            gradient = activation == RELU ? where(value > 0, gradient, splat(0))
                                          : gradient * (1.0f - value * value);
            store_some(dz + row * width, gradient, count);
        }
        sum += gradient;
    }
    store(dbias, sum);
}

// dz = dy × activation'(z), where the slope is found from y. It also adds dz's rows into `dbias`.
// Without an activation dz is dy, and is not written.
INLINE void activation_backward(const Size activation, Size rows, Size width, const float *y,
                                const float *dy, float *dz, float *dbias) {
    for (Size row = 0, step; row < rows; row += step) {
        step = row + 4 <= rows ? 4 : 1;
        for (Size column = 0; column < width; column += LANES) {
            Size at = row * width + column, count = width - column;
            float *sums = dbias + column;
            if (step == 1) {
                backward_rows(activation, width, 1, y + at, dy + at, dz + at, sums, count);
            } else if (count < LANES) {
                backward_rows(activation, width, 4, y + at, dy + at, dz + at, sums, count);
            } else {
                backward_rows(activation, width, 4, y + at, dy + at, dz + at, sums, LANES);
            }
        }
    }
}

// dx = dz Wᵀ and dW = xᵀ dz. With `adds`, it adds to `dweight` and `dbias`.
static void backward(Dense layer, const float *x, const float *weight, const float *y,
                     const float *dy, float *dx, float *dweight, float *dbias, bool adds,
                     Threads *threads) {
    const Size rows = layer.rows, inputs = layer.inputs, outputs = layer.outputs;
    float *scratch = borrow(rows * outputs), *sums = borrow(round_up(outputs, LANES));
    fill_with_zeros(sums, round_up(outputs, LANES));
    const Size activation = layer.activation;
    if (activation == RELU) activation_backward(RELU, rows, outputs, y, dy, scratch, sums);
    if (activation == TANH) activation_backward(TANH, rows, outputs, y, dy, scratch, sums);
    if (activation == LINEAR) activation_backward(LINEAR, rows, outputs, y, dy, scratch, sums);
    const float *dz = activation == LINEAR ? dy : scratch;
    if (dbias && adds) add_into(dbias, sums, outputs);
    else if (dbias) copy(dbias, sums, outputs);

    Product products[2];
    int count = 0;
    const Operand by_input = {x, 1, inputs}, by_output = {dz, 1, outputs};
    // With very few outputs, dWᵀ fills the lanes and dW would not.
    float *transposed = dweight && !adds && is_thin(outputs) ? borrow(inputs * outputs) : NULL;
    if (transposed) {
        products[count++] = (Product){
            .rows = outputs, .columns = inputs, .depth = rows,
            .left = by_output, .right = by_input, .out = transposed,
        };
    } else if (dweight) {
        products[count++] = (Product){
            .rows = inputs, .columns = outputs, .depth = rows,
            .left = by_input, .right = by_output, .out = dweight,
            .bfloat16 = layer.bfloat16, .adds = adds,
        };
    }
    if (dx) {
        products[count++] = (Product){
            .rows = rows, .columns = inputs, .depth = outputs,
            .left = {dz, outputs, 1}, .right = {weight, outputs, 1}, .out = dx,
            .bfloat16 = layer.bfloat16,
        };
    }
    multiply(products, count, threads);
    for (Size output = 0; transposed && output < outputs; output++) {
        for (Size i = 0; i < inputs; i++) {
            dweight[i * outputs + output] = transposed[output * inputs + i];
        }
    }
    give_back(transposed);
    give_back(sums);
    give_back(scratch);
}

// x, weight, bias → y
static void dense(const Size *sizes, void *const *buffers, Threads *threads) {
    forward(*(const Dense *)sizes, buffers[0], buffers[1], buffers[2], buffers[3], threads);
}

// x, weight, y, dy → dx, dweight, dbias
static void dense_backward(const Size *sizes, void *const *buffers, Threads *threads) {
    backward(*(const Dense *)sizes, buffers[0], buffers[1], buffers[2], buffers[3], buffers[4],
             buffers[5], buffers[6], false, threads);
}

INLINE void standardize_some(float *to, Vector values, const float *mean, const float *scale,
                             Size count, float limit) {
    store_some(to, within((values - load_some(mean, count)) * load_some(scale, count), limit),
               count);
}

INLINE void standardize(float *to, const float *from, const float *mean, const float *scale,
                        Size count, float limit) {
    for (Size i = 0; i < count; i += LANES) {
        standardize_some(to + i, load_some(from + i, count - i), mean + i, scale + i, count - i,
                         limit);
    }
}

// A whole stack of layers, for acting. `sizes` is their number and then each layer.
// x, y, mean, scale, and then each layer's weight and bias. Without a mean, x is read as it is.
static void network(const Size *sizes, void *const *buffers, Threads *threads) {
    const Dense *layers = (const Dense *)(sizes + 1);
    const Size count = sizes[0], inputs = layers->inputs, outputs = layers[count - 1].outputs;
    const Size most_rows = smaller(layers->rows, PART_SIDE);
    Size widest = inputs;
    for (Size i = 0; i < count; i++) widest = larger(widest, layers[i].outputs);
    float *halves[] = {borrow(most_rows * widest), borrow(most_rows * widest)};
    for (Size first = 0; first < layers->rows; first += most_rows) {
        const Size rows = smaller(most_rows, layers->rows - first);
        const float *x = (const float *)buffers[0] + first * inputs;
        if (buffers[2]) {
            for (Size at = 0; at < rows * inputs; at += inputs) {
                standardize(halves[1] + at, x + at, buffers[2], buffers[3], inputs,
                            NORMALIZED_LIMIT);
            }
            x = halves[1];
        }
        for (Size i = 0; i < count; i++) {
            Dense layer = layers[i];
            layer.rows = rows;
            float *y = i + 1 == count ? (float *)buffers[1] + first * outputs : halves[i % 2];
            forward(layer, x, buffers[4 + 2 * i], buffers[5 + 2 * i], y, threads);
            x = y;
        }
    }
    give_back(halves[0]);
    give_back(halves[1]);
}
