"""JAX, its threads and devices, the kernels, and memory. Private."""
