# The locked numpy, which the nuScenes devkit needs, has wheels for Python 3.11 and 3.12.
PYTHON ?= $(firstword $(shell command -v python3.11; command -v python3.12) python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable

.PHONY: demo test lint lock

demo: .venv/.base
	$(BIN)/hardmile demo out=runs/demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .typecheck/hardmile
	for package in engine actors pipelines; do ln -sfn ../../$$package .typecheck/hardmile/$$package; done
	$(BIN)/mypy
	PYTHONPATH=.typecheck $(BIN)/lint-imports

lock: .venv/.dev
	$(BIN)/pip freeze --exclude-editable | sed "s/+cpu$$//" > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[nuscenes,world,cluster,dev]'
	touch $@ .venv/.base
