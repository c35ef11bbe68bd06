PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda
BIN = $(VENV)/bin

.PHONY: demo test newest newest-venv lint bench bench-gpu

demo: $(VENV)/core
	$(BIN)/jaxica demo

test: $(VENV)/dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not slow"

# The newest JAX needs a newer Python than the oldest that the project supports.
newest-venv: $(VENV)/dev
	$(BIN)/uv venv -q --clear --seed --python "$$(ls -d $${PYENV_ROOT:-$$HOME/.pyenv}/versions/3.1[2-9].*/bin/python 2>/dev/null | tail -1 | grep . || echo '>=3.12')" $(VENV)/newest
	$(VENV)/newest/bin/pip install -q --no-compile -e ".[cores]" flatbuffers pytest pytest-timeout pytest-xdist scipy

newest: newest-venv
	OPENBLAS_NUM_THREADS=1 $(VENV)/newest/bin/pytest -q -n auto --maxprocesses 8 --dist worksteal \
		tests/execution tests/api/test_derivatives.py "tests/test_docs.py::test_examples_run[README.md]"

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
