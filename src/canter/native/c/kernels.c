// The kernels for one instruction set. The build defines TABLE, as a name such as kernels_avx2.
#include "convolution.h"
#include "optimizer.h"
#include "recurrent.h"
#include "stacks.h"

Kernel *const TABLE[KERNEL_COUNT] = {
    [STACKS] = stacks,
    [STACKS_BACKWARD] = stacks_backward,
    [CONVOLUTION] = convolution,
    [CONVOLUTION_BACKWARD] = convolution_backward,
    [SPLIT] = split,
    [DESCEND] = descend,
    [APPROACH] = approach,
    [RECURRENT] = recurrent,
    [RECURRENT_BACKWARD] = recurrent_backward,
};
