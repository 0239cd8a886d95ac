PYTHON ?= python3
BIN := .venv/bin
NEWEST_PYTHON := 3.14
NEWEST := .venv/conda-$(NEWEST_PYTHON)
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test test-quick test-newest lint format bench soak hadoop-jars

demo: .venv/.base
	$(BIN)/tailrace demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --dist worksteal

test-quick: .venv/.dev
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow"

test-newest: $(NEWEST)/.dev
	$(NEWEST)/bin/pytest --numprocesses auto --dist worksteal -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci

format: .venv/.dev
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	$(BIOME) format --write

bench: hadoop-jars
	$(BIN)/python -m benchmarks $(SUITE)

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak

hadoop-jars: .venv/hadoop-jars/.fetched

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(NEWEST)/.dev: pyproject.toml constraints.txt | .venv/.base
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge python=$(NEWEST_PYTHON) pip
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/hadoop-jars/.fetched: tests/fs/pom.xml | .venv/.dev
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@
