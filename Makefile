# The locked numpy, which the nuScenes devkit needs, has wheels for Python 3.11 and 3.12.
PYTHON ?= $(firstword $(shell command -v python3.11; command -v python3.12; true) python3)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable
# Programs from conda-forge that tests run. Without one of these installers, the tests that need them skip.
CONDA_PACKAGES := seaweedfs=4.18 shellcheck=0.11.0
CONDA ?= $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
TOOLS := $(CURDIR)/.venv/tools

.PHONY: demo test test-long lint lock

demo: .venv/.base
	$(BIN)/hardmile demo out=runs/demo

test: .venv/.dev $(if $(CONDA),.venv/.tools)
	PATH="$(TOOLS)/bin:$$PATH" $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not long"

test-long: .venv/.dev $(if $(CONDA),.venv/.tools)
	$(BIN)/pytest -m long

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

.venv/.tools: Makefile | $(BIN)/pip
	rm -rf "$(TOOLS)"
	$(CONDA) create --quiet --yes --prefix "$(TOOLS)" --override-channels --channel conda-forge $(CONDA_PACKAGES)
	touch $@
