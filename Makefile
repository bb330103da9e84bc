# Every target builds the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: demo test lint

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
