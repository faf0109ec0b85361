PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-integrations lint bench

demo: .venv/base-installed
	$(BIN)/gym-safety-predict demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-integrations: .venv/integrations-installed
	$(BIN)/pytest --numprocesses 2 tests/integration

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
	$(INSTALL) --constraint constraints.txt --editable '.[train,minari,dask,dev]'
	touch $@ .venv/base-installed

.venv/integrations-installed: .venv/all-installed
	$(INSTALL) --constraint constraints.txt --editable '.[integrations]'
	$(PYTHON) -m venv .venv/gymnasium-0.29
	grep -v '^gymnasium==' constraints.txt > .venv/gymnasium-0.29/constraints.txt
	.venv/gymnasium-0.29/bin/pip install --quiet --constraint .venv/gymnasium-0.29/constraints.txt \
		gymnasium==0.29.1 --editable .
	touch $@
