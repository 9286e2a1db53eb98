import compileall
import gc
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests share one cache of compiled code, apart from the user's own.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{tempfile.gettempdir()}/canter-test-cache")
# Tests run side by side, so threads in one would only wait for the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The runs that tests make must not be trusted in the user's own name.
os.environ["XDG_DATA_HOME"] = f"{tempfile.gettempdir()}/canter-test-data"
# The stand-in Unity player runs on the first python3 that it finds.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_AUDIODRIVER"] = "dummy"

# A process that runs a thousand tests holds millions of objects, which each collection would walk.
gc.set_threshold(200_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Where Python may write no bytecode, each of hundreds of subprocesses would compile Canter.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    config.addinivalue_line("markers", "posix: needs what Windows lacks, and is skipped there")
    config.addinivalue_line("markers", "slow: takes seconds, and is left out of the quick run")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With `--dist loadgroup`, one process trains `trained_run` and runs all tests that use it."""
    for item in items:
        if "trained_run" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("trained_run"))


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("It needs POSIX signals, terminals, links or file modes.")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    from canter.hardware import jax_setup

    jax_setup.start(1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_plots(monkeypatch):
    """Saves a third of a second a run, for tests that never look at curve.png."""
    monkeypatch.setattr("canter.runs.plots.plot_runs", lambda *arguments: None)


@pytest.fixture
def quick_compiling(monkeypatch):
    """Turns off LLVM's optimisation, for short runs whose time goes on compiling. The tests of
    algorithms and kernels, and every subprocess, keep the options that users get."""
    from canter.hardware import jax_setup

    monkeypatch.setitem(jax_setup._CPU_OPTIONS, "xla_backend_optimization_level", 0)


@pytest.fixture(scope="session")
def in_shared_folder(tmp_path_factory):
    """What `in_scratch_folder` and `no_plots` do, as a context for a module's fixture."""

    @contextmanager
    def enter():
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp("shared"))
            patch.setattr("canter.runs.plots.plot_runs", lambda *arguments: None)
            yield folder

    return enter


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A finished run, to read and not to change."""
    import canter

    out = tmp_path_factory.mktemp("shared") / "pole"
    return canter.train("CartPole-v1", out=out, steps=40_000, quiet=True, final_episodes=3)
