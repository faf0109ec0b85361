PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench

demo: .venv/base-installed
	$(BIN)/gym-safety-predict demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all-installed
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml setup.cfg | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/all-installed: pyproject.toml setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) $$(grep '^torch==' constraints.txt)
	$(INSTALL) --constraint constraints.txt --editable '.[train,dev]'
	touch $@ .venv/base-installed
