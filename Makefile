PYTHON ?= python3
BIN := .venv/bin
WANTED := $(shell cat .python-version)
VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")'
INSTALLED := .venv/installed-$(WANTED)
OUTER_PATH := $(PATH)
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Tiny models gain nothing from threads, so each core takes a group of tests (see tests/conftest.py).
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --dist=loadgroup --no-loadscope-reorder

.PHONY: install demo test test-slow lint gpu-check

install: $(INSTALLED)

# Looks for a Python outside .venv, which may be about to go.
OUTER := PATH='$(subst $(CURDIR)/$(BIN):,,$(OUTER_PATH))' $(PYTHON)
version_of = $(shell $(1) $(VERSION) 2>/dev/null)
CREATE = $(if $(filter $(WANTED),$(call version_of,$(OUTER))),$(OUTER) -m venv --clear .venv,\
    $(error segre-dist needs Python $(WANTED), and $(PYTHON) is $(or $(call version_of,$(OUTER)),missing). \
    Install it, and run make with PYTHON=python$(WANTED)))

# torch goes first because DeepSpeed's build looks for it.
$(INSTALLED): setup.py constraints.txt
	$(if $(filter $(WANTED),$(call version_of,$(BIN)/python)),,$(CREATE))
	$(BIN)/python -m pip install --quiet -c constraints.txt torch
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[deepspeed,dev]'
	touch $@

demo: install
	$(BIN)/segre run demo

test: install
	$(PYTEST) --maxprocesses=4 -m 'not slow'

test-slow: install
	$(PYTEST) --maxprocesses=2 -m slow

# Installs nothing, so that it runs without a network: on .venv if there is one, else on the machine's Python.
gpu-check:
	PYTHONPATH="$(CURDIR):$(CURDIR)/kernels$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m benchmarks.gpu_check $(OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
