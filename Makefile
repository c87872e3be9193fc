PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-packaging lint format bench

demo: .venv/with-product
	$(BIN)/runyard demo

test: .venv/with-dev
	$(BIN)/pytest -n 3 --dist loadfile -m "not packaging"

test-packaging: .venv/with-dev
	$(BIN)/pytest -n 2 -m packaging

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/with-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Runyard needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".$(if $(filter product,$*),,[$*])"
	@touch $@
