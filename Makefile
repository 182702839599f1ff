PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow lint gpu-check

install: .venv/installed

# torch goes first because DeepSpeed's build looks for it.
.venv/installed: setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt torch
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[deepspeed,dev]'
	touch $@

demo: install
	$(BIN)/segre run demo

# Tiny models gain nothing from threads, so the cores take a file each.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slow: install
	$(BIN)/pytest -m slow

# Installs nothing, so that it runs without a network: on .venv if there is one, else on the machine's Python.
gpu-check:
	PYTHONPATH="$(CURDIR):$(CURDIR)/kernels$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m benchmarks.gpu_check $(OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
