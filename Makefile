PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint soak bench

demo: .venv/.examples
	$(BIN)/python examples/kelvin_helmholtz.py

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	$(BIN)/python tests/soak.py

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py

# Installs the project with the extra of that name.
.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
