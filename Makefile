PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test test-quick lint format bench soak hadoop-jars

demo: .venv/.base
	$(BIN)/tailrace demo

test: .venv/.dev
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

.venv/hadoop-jars/.fetched: tests/fs/pom.xml | .venv/.dev
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@
