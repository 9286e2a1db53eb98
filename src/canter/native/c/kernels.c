// The kernels for one instruction set. The build defines TABLE, as a name such as kernels_avx2.
#include "convolution.h"
#include "dense.h"
#include "optimizer.h"
#include "recurrent.h"

Kernel *const TABLE[KERNEL_COUNT] = {
    [DENSE] = dense,
    [DENSE_BACKWARD] = dense_backward,
    [CONVOLUTION] = convolution,
    [CONVOLUTION_BACKWARD] = convolution_backward,
    [NETWORK] = network,
    [SPLIT] = split,
    [CLIPPING_FACTOR] = clipping_factor,
    [ADAM] = adam,
    [RECURRENT] = recurrent,
    [RECURRENT_BACKWARD] = recurrent_backward,
};
