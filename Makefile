ifndef PYTHON
PYTHON := "$(shell sh .ci/find-python)"
endif
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2> /dev/null)
ifeq ($(VERSION),)
$(error No usable interpreter: install Python 3.14 or later, or pass PYTHON=/path/to/python)
endif
# Ray has no build for Python 3.15. Without it, the tests that need a cluster are skipped.
EXTRAS := neural,serve,dev
ifeq ($(VERSION),3.14)
EXTRAS := $(EXTRAS),cluster
endif
BIN := $(CURDIR)/.venv/bin
# Bytecode is written on first import, since compiling all of torch at installation takes a minute.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all check lint format types imports create-venv

demo: .venv/core
	PATH="$(BIN):$$PATH" sh examples/three_domains/demo.sh build/demo

# The test processes fill the cores, and idle threads of torch and BLAS would spin. Tests of threads set their own number.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test: .venv/dev
	$(PYTEST) -m "not slow"

test-all: .venv/dev
	$(PYTEST)

check: lint format types imports

lint: .venv/dev
	"$(BIN)/ruff" check .

format: .venv/dev
	"$(BIN)/ruff" format --check .

types: .venv/dev
	"$(BIN)/mypy"

imports: .venv/dev
	"$(BIN)/lint-imports"

# A .venv of another Python version is replaced.
create-venv:
	$(PYTHON) -m venv --clear .venv

.venv/core: setup.cfg $(if $(wildcard .venv/bin/python$(VERSION)),,create-venv)
	"$(BIN)/python" -m pip install -q --no-compile -e .
	touch $@

.venv/dev: .venv/core
	"$(BIN)/python" -m pip install -q --no-compile -e ".[$(EXTRAS)]"
	touch $@
