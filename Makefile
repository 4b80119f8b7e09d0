PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test operational lint docs bench constraints

run: $(INSTALLED)
	$(BIN)/matchwright run

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not operational"

# The slow end-to-end checks: a released project, kills, Dask, servers, the wheel with no network.
operational: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile -m operational

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/reference from the code, and builds the manual as a site in site/.
docs: $(INSTALLED)
	$(BIN)/python docs/write_reference.py
	$(BIN)/mkdocs build

# Name some parts to measure only those: make bench PARTS="training serving"
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(PARTS)

# Pin what is installed now. A local label such as +cpu would not resolve elsewhere.
constraints:
	$(BIN)/pip freeze --exclude matchwright | sed 's/+cpu$$//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@
