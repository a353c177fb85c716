PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n 2

.PHONY: demo test quick lint benchmark

demo: .venv/base
	$(BIN)/tfgda-finetune
	$(BIN)/tfgda-federate --algorithm=fedavg --algorithm=adabest --alpha=0.1

# These pick their own backends, or need none, so they run once.
ONCE := apps test_docs.py test_partition.py test_readers.py test_images_and_batches.py

test: lint
	KERAS_BACKEND=tensorflow $(PYTEST)
	KERAS_BACKEND=jax $(PYTEST) $(ONCE:%=--ignore=tests/%)

quick: .venv/dev
	$(PYTEST) -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev
	$(BIN)/python -m pip install -q uv
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[jax,hub,dev]"
	touch $@ .venv/base
