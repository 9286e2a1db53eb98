ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
# Windows has no touch.
TOUCH := $(BIN)/python -c "import pathlib, sys; pathlib.Path(sys.argv[1]).touch()"
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
# Installing builds the kernels.
INSTALLED_FROM := pyproject.toml src/canter/native/build.py $(wildcard src/canter/native/c/*.[ch])

.PHONY: demo test test-quick lint bench

demo: .venv/.installed
	$(BIN)/canter train MountainCarContinuous-v0 --algo ppo

test: .venv/.installed-dev
	$(PYTEST)

test-quick: .venv/.installed-dev
	$(PYTEST) -m "not slow"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python src/canter/native/build.py --lint

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.speed.throughput $(WORKLOADS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.installed: $(INSTALLED_FROM) | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	$(TOUCH) $@

# gymnax comes without its dependencies, which would hold Gymnasium and JAX to older versions.
.venv/.installed-dev: $(INSTALLED_FROM) | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps "gymnax>=1.1"
	$(TOUCH) $@

.venv/.installed-%: $(INSTALLED_FROM) | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(TOUCH) $@
