# Every target builds the virtual environment that it needs.
RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 10))'
PYTHONS := python3 python3.14 python3.13 python3.12 python3.11 python3.10 python py
PYTHON ?= $(or $(shell for p in $(PYTHONS); do $$p $(RECENT) 2> /dev/null && echo $$p && break; done),python3)
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
CUDA ?= 13
DEMO := build/demo
SHARED := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo notebook test test-full test-gpu gpu-table gpu-extras lint

demo: $(VENV)/.has-package
	rm -rf $(DEMO)
	$(BIN)/minis2s train dates --out $(DEMO)
	$(BIN)/minis2s evaluate $(DEMO) dates
	@printf '%s\n' '3 March 2021' 'July 20th, 1969' 'Thu, Nov 9, 1989' '24.12.2035' \
		'29th of February 2004' > $(DEMO)/dates.txt
	$(BIN)/minis2s translate $(DEMO) $(DEMO)/dates.txt > $(DEMO)/translations.txt
	@paste $(DEMO)/dates.txt $(DEMO)/translations.txt | awk -F '\t' '{ printf "%24s  ->  %s\n", $$1, $$2 }'

# Run docs/tutorial.ipynb again, and save it with its new outputs.
notebook: $(VENV)/.has-extra-notebook
	$(BIN)/python -m tests.notebook

# Each core gets a process. Spare BLAS threads would spin, and take the cores from each other.
test test-full: export OPENBLAS_NUM_THREADS = 1
test: $(VENV)/.has-extra-test
	$(BIN)/python -m pytest $(SHARED)

# Also every case of the large crossings, of which `test` runs a sample.
test-full: $(VENV)/.has-extra-test
	$(BIN)/python -m pytest $(SHARED) -m ''

test-gpu: $(VENV)/.has-extra-test gpu-extras
	$(BIN)/python -m pytest --device cuda

gpu-table: gpu-extras
	$(BIN)/python -m benchmarks.gpu_table

gpu-extras:
	@nvidia-smi -L || { echo 'this needs an NVIDIA GPU and its driver' >&2; exit 1; }
	$(MAKE) $(VENV)/.has-extra-cuda$(CUDA) $(VENV)/.has-extra-yardstick

lint: $(VENV)/.has-extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# An environment keeps the Python that first made it, so one from an older Python is cleared.
$(VENV)/.has-package: pyproject.toml
	@$(PYTHON) $(RECENT) || { echo 'minis2s needs Python 3.10 or later: install it, or add PYTHON=its path' >&2; exit 1; }
	@if [ -f $(VENV)/pyvenv.cfg ] && ! $(BIN)/python $(RECENT); then $(PYTHON) -m venv --clear $(VENV); fi
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-extra-%: $(VENV)/.has-package
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
