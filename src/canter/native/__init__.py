"""Kernels in C, for layers and optimisers. Only `native.ffi` imports JAX. Private."""
