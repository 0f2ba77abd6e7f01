PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo lint test test-all

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python jobs/sweep.py jobs/demo.yaml --out demo-results

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -m 'not slow'

test-all: lint
	$(BIN)/pytest
