PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-gpu lint docs benchmark benchmark-editor ecosystem history

# The example has bugs on purpose, so its findings are not a failure.
demo: $(VENV)/.linter
	$(BIN)/gpulint --exit-zero examples

# Many tests start the command, which is slow where Python may not write bytecode itself.
test: $(VENV)/.development
	$(BIN)/python -m compileall -q gpulint rules
	$(BIN)/python -m pytest -m "not gpu" -n auto --maxprocesses 4

test-gpu: $(VENV)/.development
	$(BIN)/python -m pytest -m gpu

docs: $(VENV)/.linter
	$(BIN)/python docs/write_rules_index.py

benchmark: $(VENV)/.development
	$(BIN)/python benchmarks/speed.py

benchmark-editor: $(VENV)/.development
	$(BIN)/python benchmarks/editor.py

ecosystem: $(VENV)/.development
	$(BIN)/python benchmarks/ecosystem.py

history: $(VENV)/.development
	$(BIN)/python benchmarks/history.py

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict gpulint rules

$(VENV)/.linter: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.linter
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@
