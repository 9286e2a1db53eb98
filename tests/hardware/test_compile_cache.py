import os

import pytest
from support import TINY_FLAGS, run_python, same_weights

pytestmark = pytest.mark.slow


def test_a_second_command_compiles_nothing_and_gives_the_same_weights(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = ["-m", "canter", "train", "CartPole-v1", "--no-preset", "--steps", "64", *TINY_FLAGS]
    logs = [
        run_python(*command, "--out", out, *flags, env=environment).stderr
        for out, flags in (("a", []), ("b", []), ("c", ["--seed", "1", "--gamma", "0.5"]))
    ]
    compiled = len(list(tmp_path.glob("canter/*-cache")))  # After all three.
    assert compiled > 0
    assert [log.count("compilation cache hit") for log in logs] == [0, compiled, compiled]
    assert same_weights("a", "b") and not same_weights("a", "c")
