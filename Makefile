PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
STUDIES := $(basename $(notdir $(wildcard configs/*.yaml)))

.PHONY: study test slow lint archives benchmarks

study: .venv/product
	$(BIN)/simstudy-tmle run vanishing_term

test: .venv/development
	$(BIN)/pytest -q -n 2 --dist loadfile

slow: .venv/development
	$(BIN)/pytest -q -m slow

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

archives: .venv/product
	tools/archives.sh $(BIN)/simstudy-tmle $(STUDIES)

benchmarks: .venv/development
	$(BIN)/pip install -q -c requirements.txt -e ".[benchmarks]"
	$(BIN)/python benchmarks/everything.py

.venv/product: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements.txt -e .
	touch $@

.venv/development: .venv/product
	$(BIN)/pip install -q -c requirements.txt -e ".[dask,dev]"
	touch $@
