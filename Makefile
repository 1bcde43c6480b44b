PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint benchmark

demo: $(VENV)/.runtime
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m slow

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmark .peers/particles/.ready .peers/jax/.ready
	status=0; for name in speed workloads scaling summaries footprint metropolis peers live parameters methods; do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# Each peer has an environment of its own, since particles needs a NumPy below 2.
.peers/%/.ready: benchmarks/requirements-%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/python -m pip install -q -r $<
	touch $@
