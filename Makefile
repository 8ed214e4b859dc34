PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Bytecode is cached, so that subprocesses do not compile the source again. Workers take whole files
# in the order that tests/conftest.py sets.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick lint docs install hooks comet

demo: install
	$(BIN)/python -m simulflow run

# Three workers suit two cores, since the Slurm and browser tests mostly wait.
test: install
	$(PYTEST) --numprocesses 3

quick: install
	$(PYTEST) --numprocesses 2 -m "not slow" tests/unit tests/integration

lint: install
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/python -m snakemake --lint

docs: install
	$(BIN)/python -m simulflow.config.reference > docs/config.md

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	@# SimulEval's own pins would hold back other libraries, and its text mode needs none of them.
	$(BIN)/python -m pip install --no-deps simuleval==1.1.4
	touch $@

hooks: install
	$(BIN)/pre-commit install

comet: .venv/comet/installed

.venv/comet/installed: .venv/installed
	$(PYTHON) -m venv .venv/comet
	.venv/comet/bin/python -m pip install -r src/simulflow/metrics/comet-requirements.txt $$(grep ^torch constraints.txt)
	.venv/comet/bin/python -m pip install --no-deps unbabel-comet==2.2.7
	touch $@
