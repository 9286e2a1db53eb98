"""What every trainer needs of the machine while it takes gradient steps."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from canter.errors import CanterError
from canter.hardware.jax_setup import refuse_after_fork
from canter.learning.algorithm import Algorithm
from canter.native import library


@contextmanager
def updating(algorithm: Algorithm) -> Iterator[None]:
    """The pool is the whole process's, so each update sets its own threads. And an update may find
    that other programs, or a limit, have left it too little memory."""
    refuse_after_fork()
    if algorithm.architecture.has_kernels:
        library.use_threads(algorithm.threads)
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not (isinstance(error, MemoryError) or "out of memory" in str(error).lower()):
            raise
        advice = (
            "Learning ran out of memory. Close other programs, or lower batch_size, rollout_steps "
            "or the sizes of the networks."
        )
        raise CanterError(" ".join([advice, *getattr(error, "__notes__", ())])) from error
