PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda
BIN = $(VENV)/bin
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all lint bench bench-gpu

demo: $(VENV)/core
	$(BIN)/jaxica demo

test: $(VENV)/dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/dev
	$(PYTEST)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/bench
	$(BIN)/python -m bench.speed

# On a machine with CUDA 12, add CUDA=cuda12. PyTorch is the peer, and is needed only if there is a GPU.
bench-gpu: $(VENV)/bench
	$(BIN)/pip install -q -e ".[$(CUDA)]" $$(command -v nvidia-smi >/dev/null && echo torch)
	$(BIN)/python -m bench.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/dev $(VENV)/bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".[$(@F)]"
	touch $@
