# Every target builds the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA ?= 13
DEMO := build/demo

.PHONY: demo test test-gpu lint

demo: $(VENV)/.has-package
	rm -rf $(DEMO)
	$(BIN)/minis2s train dates --out $(DEMO)
	$(BIN)/minis2s evaluate $(DEMO) dates
	@printf '%s\n' '3 March 2021' 'July 20th, 1969' 'Thu, Nov 9, 1989' '24.12.2035' \
		'29th of February 2004' > $(DEMO)/dates.txt
	$(BIN)/minis2s translate $(DEMO) $(DEMO)/dates.txt > $(DEMO)/translations.txt
	@paste $(DEMO)/dates.txt $(DEMO)/translations.txt | awk -F '\t' '{ printf "%24s  ->  %s\n", $$1, $$2 }'

test: $(VENV)/.has-extra-test
	$(BIN)/python -m pytest

test-gpu: $(VENV)/.has-extra-test
	@nvidia-smi -L || { echo 'make test-gpu needs an NVIDIA GPU and its driver' >&2; exit 1; }
	$(MAKE) $(VENV)/.has-extra-cuda$(CUDA) $(VENV)/.has-extra-yardstick
	$(BIN)/python -m pytest --device cuda

lint: $(VENV)/.has-extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.has-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-extra-%: $(VENV)/.has-package
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
