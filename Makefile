PYTHON ?= python3
PACS ?= $(HOME)/data/pacs
BIN := .venv/bin
INSTALLED := .venv/installed
# Not one for each core: a test may start a Ray of its own.
PARALLEL := --numprocesses 2 --dist loadfile

.PHONY: install demo lint test test-all bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo 'Installing PyTorch and Ray takes a few minutes.'
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/ssel run demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: install
	$(BIN)/pytest $(PARALLEL) -m 'not long'

test-all: install
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest $(PARALLEL)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

bench: install
	$(BIN)/python -m benchmarks "$(PACS)" $(if $(PHOTOS),--photos "$(PHOTOS)") $(if $(ONLY),--only $(ONLY))
