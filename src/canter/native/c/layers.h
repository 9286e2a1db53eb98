// One layer, y = activation(normalise(x W + b)), and its gradients. x is [rows, inputs], and W is
// [inputs, outputs]. Each function does a part of the rows or columns, whose cut changes no sum.
#pragma once

#include "products.h"

enum { UNNORMALIZED, BY_LAYER, BY_BATCH };
static const float NORMALIZATION_EPSILON = 1e-5f;  // As in policy/blocks/stacks.py.
static const float NORMALIZED_LIMIT = 10;          // As in policy/observations.py.

typedef struct {
    Size inputs, outputs, activation, normalization, bfloat16;
} LayerSizes;

typedef struct {
    const float *weight, *bias, *gain, *shift;
    // z = x W + b is wanted only where y does not give the slope. `moments` are z's mean, variance
    // and 1 / deviation: [rows, 3] for layer normalisation, and [3, outputs] for a batch's.
    float *y, *z, *moments, *dweight, *dbias, *dgain, *dshift;
} LayerBuffers;

typedef struct {
    LayerSizes size;
    LayerBuffers at;
    Size rows;
    const float *x;
    float *dz, *dn;  // The gradients of z, and of the activation's input.
} Layer;

static inline bool is_plain(const Layer *layer) {
    return layer->size.normalization == UNNORMALIZED && layer->size.activation != SWISH;
}

// (z - mean) / deviation, for some columns of one row.
INLINE Vector standardized(const Layer *layer, const Size normalization, Size row, Size column,
                           Size some) {
    const float *moments = layer->at.moments;
    const Vector z = GET(layer->at.z + row * layer->size.outputs);
    if (normalization == BY_LAYER) return (z - moments[3 * row]) * moments[3 * row + 2];
    if (normalization == UNNORMALIZED) return z;
    return (z - GET(moments)) * GET(moments + 2 * layer->size.outputs);
}

INLINE Vector normalized(const Layer *layer, const Size normalization, Size row, Size column,
                         Size some) {
    const Vector values = standardized(layer, normalization, row, column, some);
    if (normalization == UNNORMALIZED) return values;
    return values * GET(layer->at.gain) + GET(layer->at.shift);
}

static void find_row_moments(const Layer layer, Part part) {
    const float width = (float)layer.size.outputs;
    for (Size row = part.rows.first; row < part.rows.end; row++) {
        const float *z = layer.at.z + row * layer.size.outputs;
        Vector sums = {0}, squares = {0};
        FOR_VECTORS(part.columns, sums += GET(z););
        const float mean = sum_of(sums) / width;
        FOR_VECTORS(part.columns, Vector away = only(some, GET(z) - mean); squares += away * away;);
        float *moments = layer.at.moments + 3 * row;
        moments[0] = mean;
        moments[1] = sum_of(squares) / width;
        moments[2] = 1 / square_root(splat(moments[1] + NORMALIZATION_EPSILON))[0];
    }
}

// Sums over the rows grow in a thread's own memory, since another may be writing beside the result.
static float *borrow_sums(Thread *thread, Size count) {
    float *sums = borrow(thread, count);
    if (sums) fill_with_zeros(sums, count);
    return sums;
}

static void add_rows(float *sums, const float *values, Size rows, Size width, Range columns) {
    Size row = 0;
    for (; row + 4 <= rows; row += 4, values += 4 * width) {
        FOR_VECTORS(columns, {
            Vector first = GET(values) + GET(values + width);
            SET(sums, GET(sums) + (first + (GET(values + 2 * width) + GET(values + 3 * width))));
        });
    }
    for (; row < rows; row++, values += width) {
        FOR_VECTORS(columns, SET(sums, GET(sums) + GET(values)););
    }
}

// Two passes, since a variance from the mean of squares loses its digits to a large mean.
static void find_column_moments(Thread thread, const Layer layer, Range columns) {
    const Size width = layer.size.outputs;
    float *means = borrow_sums(&thread, width), *squares = borrow_sums(&thread, width);
    if (has_failed(thread)) return;
    add_rows(means, layer.at.z, layer.rows, width, columns);
    FOR_VECTORS(columns, SET(means, GET(means) / (float)layer.rows););
    for (Size row = 0; row < layer.rows; row++) {
        FOR_VECTORS(columns, {
            Vector away = GET(layer.at.z + row * width) - GET(means);
            SET(squares, GET(squares) + away * away);
        });
    }
    FOR_VECTORS(columns, {
        Vector variance = GET(squares) / (float)layer.rows;
        SET(layer.at.moments, GET(means));
        SET(layer.at.moments + width, variance);
        SET(layer.at.moments + 2 * width, 1.0f / square_root(variance + NORMALIZATION_EPSILON));
    });
}

INLINE void normalize_and_activate(const Layer layer, const Size normalization, Part part) {
    for (Size row = part.rows.first; row < part.rows.end; row++) {
        FOR_VECTORS(part.columns, {
            Vector n = normalized(&layer, normalization, row, column, some);
            if (layer.size.activation == SWISH) n *= sigmoid(n);
            else n = activate(layer.size.activation, n);
            SET(layer.at.y + row * layer.size.outputs, n);
        });
    }
}

// Layer normalisation needs whole rows, and a batch's needs whole columns.
static void compute_outputs(Thread thread, const Layer *layer, Part part) {
    const LayerSizes size = layer->size;
    const Product product = {
        .columns = size.outputs, .depth = size.inputs,
        .left = {layer->x, size.inputs, 1}, .right = {layer->at.weight, 1, size.outputs},
        .out = is_plain(layer) ? layer->at.y : layer->at.z, .bias = layer->at.bias,
        .activation = is_plain(layer) ? size.activation : LINEAR, .bfloat16 = size.bfloat16,
    };
    multiply(thread, &product, part);
    if (size.normalization == BY_LAYER) {
        find_row_moments(*layer, part);
        normalize_and_activate(*layer, BY_LAYER, part);
    } else if (size.normalization == BY_BATCH) {
        find_column_moments(thread, *layer, part.columns);
        normalize_and_activate(*layer, BY_BATCH, part);
    } else if (!is_plain(layer)) {
        normalize_and_activate(*layer, UNNORMALIZED, part);
    }
}

// dn = dy × the activation's slope. `dy` may be `dn` itself.
INLINE void through_activation(const Layer layer, const Size activation, const float *dy,
                               Part part) {
    for (Size row = part.rows.first; row < part.rows.end; row++) {
        const Size start = row * layer.size.outputs;
        FOR_VECTORS(part.columns, {
            Vector dn = GET(dy + start);
            if (activation == RELU) dn = where(GET(layer.at.y + start) > 0, dn, splat(0));
            if (activation == TANH) dn *= 1.0f - GET(layer.at.y + start) * GET(layer.at.y + start);
            if (activation == SWISH) {
                Vector n = normalized(&layer, layer.size.normalization, row, column, some);
                Vector gate = sigmoid(n);
                dn *= gate * (1.0f + n * (1.0f - gate));
            }
            SET(layer.dn + start, dn);
        });
    }
}

// dshift = Σ dn and dgain = Σ dn ẑ, over all rows. ẑ is z standardised.
INLINE void find_affine_gradients(Thread thread, const Layer layer, const Size normalization,
                                  Range columns) {
    float *dgain = borrow_sums(&thread, layer.size.outputs);
    float *dshift = borrow_sums(&thread, layer.size.outputs);
    if (has_failed(thread)) return;
    for (Size row = 0; row < layer.rows; row++) {
        FOR_VECTORS(columns, {
            Vector dn = GET(layer.dn + row * layer.size.outputs);
            SET(dshift, GET(dshift) + dn);
            SET(dgain, GET(dgain) + dn * standardized(&layer, normalization, row, column, some));
        });
    }
    FOR_VECTORS(columns, SET(layer.at.dgain, GET(dgain)); SET(layer.at.dshift, GET(dshift)););
}

// With h = dn × gain: dz = (h - mean(h) - ẑ mean(h ẑ)) / deviation, in both normalisations.
static void through_row_moments(const Layer layer, Part part) {
    const Size width = layer.size.outputs;
    for (Size row = part.rows.first; row < part.rows.end; row++) {
        const float *dn = layer.dn + row * width;
        Vector sums = {0}, products = {0};
        FOR_VECTORS(part.columns, {
            Vector h = GET(dn) * GET(layer.at.gain);
            sums += h;
            products += h * standardized(&layer, BY_LAYER, row, column, some);
        });
        const float mean = sum_of(sums) / (float)width, slope = sum_of(products) / (float)width;
        FOR_VECTORS(part.columns, {
            Vector along = slope * standardized(&layer, BY_LAYER, row, column, some);
            Vector dz = GET(dn) * GET(layer.at.gain) - mean - along;
            SET(layer.dz + row * width, dz * layer.at.moments[3 * row + 2]);
        });
    }
}

static void through_column_moments(const Layer layer, Part part) {
    const Size width = layer.size.outputs;
    const float share = 1 / (float)layer.rows, *scales = layer.at.moments + 2 * width;
    for (Size row = 0; row < layer.rows; row++) {
        FOR_VECTORS(part.columns, {
            Vector along = GET(layer.at.dgain) * standardized(&layer, BY_BATCH, row, column, some);
            Vector dz = GET(layer.dn + row * width) - share * (GET(layer.at.dshift) + along);
            SET(layer.dz + row * width, dz * GET(layer.at.gain) * GET(scales));
        });
    }
}

static void compute_dz(Thread thread, const Layer *layer, const float *dy, Part part) {
    const Size activation = layer->size.activation;
    if (activation == RELU) through_activation(*layer, RELU, dy, part);
    else if (activation == TANH) through_activation(*layer, TANH, dy, part);
    else if (activation == SWISH) through_activation(*layer, SWISH, dy, part);
    else if (dy != layer->dn) through_activation(*layer, LINEAR, dy, part);
    if (layer->size.normalization == BY_LAYER) through_row_moments(*layer, part);
    if (layer->size.normalization != BY_BATCH) return;
    find_affine_gradients(thread, *layer, BY_BATCH, part.columns);
    through_column_moments(*layer, part);
}

// dx = dz Wᵀ
static void compute_dx(Thread thread, const Layer *layer, float *dx, Part part) {
    const LayerSizes size = layer->size;
    const Product product = {
        .columns = size.inputs, .depth = size.outputs,
        .left = {layer->dz, size.outputs, 1}, .right = {layer->at.weight, size.outputs, 1},
        .out = dx, .bfloat16 = size.bfloat16,
    };
    multiply(thread, &product, part);
}

// One of `parts` parts of dW = xᵀ dz, and of the gradients that are sums over the rows.
static void compute_weight_gradients(Thread thread, const Layer *layer, Size index, Size parts) {
    const Size inputs = layer->size.inputs, outputs = layer->size.outputs;
    const Range columns = range_of(outputs, LINE_FLOATS, index, parts);
    float *dbias = layer->at.dbias ? borrow_sums(&thread, outputs) : NULL;
    if (dbias) {
        add_rows(dbias, layer->dz, layer->rows, outputs, columns);
        FOR_VECTORS(columns, SET(layer->at.dbias, GET(dbias)););
    }
    if (layer->size.normalization == BY_LAYER) {
        find_affine_gradients(thread, *layer, BY_LAYER, columns);
    }
    const Operand by_input = {layer->x, 1, inputs}, by_output = {layer->dz, 1, outputs};
    if (!is_thin(outputs)) {
        const Product product = {
            .columns = outputs, .depth = layer->rows, .left = by_input, .right = by_output,
            .out = layer->at.dweight, .bfloat16 = layer->size.bfloat16,
        };
        multiply(thread, &product, tile_of(inputs, outputs, index, parts));
        return;
    }
    // With very few outputs, dWᵀ fills the lanes and dW would not.
    const Range own = range_of(inputs, LINE_FLOATS, index, parts);
    const Product product = {
        .columns = inputs, .depth = layer->rows, .left = by_output, .right = by_input,
        .out = borrow(&thread, inputs * outputs),
    };
    if (!product.out) return;
    multiply(thread, &product, (Part){{0, outputs}, own});
    for (Size i = own.first; i < own.end; i++) {
        for (Size output = 0; output < outputs; output++) {
            layer->at.dweight[i * outputs + output] = product.out[output * inputs + i];
        }
    }
}
