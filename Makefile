PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= 2

# pyenv has a python3.12 on the path that only runs where that version is selected.
PYTHON312 ?= $(shell python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null \
	|| pyenv whence --path python3.12 2>/dev/null | tail -n 1)
VENV312 ?= .venv312

# A file's tests share fits and compiled programs, so each file stays in one process.
FAST := -m pytest -q -n $(JOBS) --dist loadfile -m "not slow" $(ARGS)

.PHONY: demo test test-slow test-newest lint typecheck wheel notebooks

demo: $(VENV)/.installed
	$(BIN)/bmmjax fit examples/rat_tumours.csv

test: $(VENV)/.installed-dev
	$(BIN)/python $(FAST)

test-slow: $(VENV)/.installed-notebooks
	$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal -m slow $(ARGS)

test-newest: | $(VENV312)/bin/python
	$(VENV312)/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	$(VENV312)/bin/python $(FAST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

typecheck: $(VENV)/.installed-dev
	$(BIN)/mypy

wheel: $(VENV)/.installed-dev
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/python tests/check_install.py dist/*.whl

notebooks: $(VENV)/.installed-notebooks
	$(BIN)/python tests/test_notebooks.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV312)/bin/python:
	$(or $(PYTHON312),$(error Found no python3.12. Name one with PYTHON312=PATH)) -m venv $(VENV312)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $(VENV)/.installed $@

$(VENV)/.installed-notebooks: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[notebooks]'
	touch $@
