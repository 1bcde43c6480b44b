PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-thorough test-slow test-examples test-lowest lint benchmark docs

demo: $(VENV)/.runtime
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

test-thorough: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "thorough and not slow"

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "slow or thorough"

test-examples: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m slow -k example tests/test_package.py

test-lowest: $(VENV)/.lowest
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python .peers/lowest
	$(BIN)/uv pip install -q --python .peers/lowest --resolution lowest-direct -e ".[test]"
	.peers/lowest/bin/python -m pytest -q -n auto

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W -c docs . output/site
	@echo "Open output/site/docs/index.html"

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.benchmark .peers/particles/.ready .peers/jax/.ready
	status=0; for name in speed small_calls workloads kalman likelihood scaling summaries footprint interrupts metropolis peers live targets parameters methods calibration twisted twisted_errors hmm automatic fits; do $(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark $(VENV)/.lowest $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# Each peer has an environment of its own, since particles needs a NumPy below 2.
.peers/%/.ready: benchmarks/requirements-%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/python -m pip install -q -r $<
	touch $@
