PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/python -m uv --quiet
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal

.PHONY: demo federation test quick lint docs benchmark gpu

demo: .venv/base
	$(BIN)/tfgda-finetune
	$(BIN)/tfgda-federate --algorithm=fedavg --algorithm=adastride --alpha=0.1

federation: .venv/deploy
	$(BIN)/python benchmarks/sites/demo.py

test: lint
	KERAS_BACKEND=tensorflow $(PYTEST)
	KERAS_BACKEND=jax $(PYTEST) -m "not once"

quick: .venv/dev
	$(PYTEST) -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python tests/release/reference_pages.py
	$(BIN)/mkdocs build

benchmark: .venv/dev
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/waiting.py

gpu: .venv/dev
	$(UV) pip install --python .venv -e ".[jax-cuda]"
	@# It exits with 75 after each piece but the last.
	until $(BIN)/python benchmarks/gpu.py $(FLAGS); do [ $$? = 75 ] || exit 1; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/deploy: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[deploy]"
	touch $@ .venv/base

.venv/dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(UV) pip install --python .venv --compile-bytecode -e ".[jax,hub,privacy,deploy,explain,export,mlflow,dev]"
	touch $@ .venv/base .venv/deploy

# Stock TFF, for the tests of exports, which ask for it themselves. It needs x86-64 Linux.
.tff/installed: tests/stock_tff/requirements.txt | .venv/dev
	$(UV) venv --clear --python 3.11 .tff
	$(UV) pip install --python .tff --no-deps --requirements $<
	touch $@
