PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-macos lint

demo: $(VENV)/.base
	$(VENV)/bin/pqdb demo

test: $(VENV)/.dev
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadfile

test-macos: $(VENV)/.dev
	PYTHON=$(VENV)/bin/python tools/test_macos.sh quick

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e '.[dev]'
	touch $@
