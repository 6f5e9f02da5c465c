PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick lint

demo: $(VENV)/.demo
	$(BIN)/cevolve demo

# The third worker fills the time in which a test waits for a timeout or for Ray. Bytecode spares each child process.
test: lint
	$(BIN)/python -m compileall -q dspy_cevolve programs benchmarks
	$(PYTEST) --numprocesses 3

quick: $(VENV)/.dev
	$(PYTEST) --numprocesses 2 -m quick

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.demo: EXTRAS := local,report
$(VENV)/.dev: EXTRAS := dev
$(VENV)/.demo $(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[$(EXTRAS)]"
	touch $@
