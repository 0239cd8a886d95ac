PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test test-quick lint format bench soak

demo: .venv/.base
	$(BIN)/tailrace demo

test: .venv/hadoop-jars
	$(BIN)/pytest --numprocesses auto --dist worksteal

test-quick: .venv/.dev
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow"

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

bench: .venv/hadoop-jars
	$(BIN)/python -m benchmarks $(SUITE)

soak: .venv/.dev
	$(BIN)/python -m benchmarks.soak

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/hadoop-jars: .venv/.dev
	$(BIN)/python tests/fs/hadoop_jars.py
	touch $@
