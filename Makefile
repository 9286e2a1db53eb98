ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
# Windows has no touch.
TOUCH := $(BIN)/python -c "import pathlib, sys; pathlib.Path(sys.argv[1]).touch()"

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/canter train MountainCarContinuous-v0 --algo ppo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/speed.py $(WORKLOADS)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	$(TOUCH) $@

.venv/.installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(TOUCH) $@
