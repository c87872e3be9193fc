PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-walkthroughs test-docker test-deployment test-packaging chaos lint format bench

demo: .venv/with-product
	$(BIN)/runyard demo

test: .venv/with-dev
	$(BIN)/pytest -n 3 --dist loadfile -m "not (walkthrough or deployment or packaging)"

test-walkthroughs: .venv/with-dev
	$(BIN)/pytest -n 2 -m walkthrough

test-docker:
	RUNYARD_TEST_DOCKER=1 $(MAKE) test test-walkthroughs

test-deployment: .venv/with-dev
	$(BIN)/pytest -n 2 -m deployment

test-packaging: .venv/with-dev
	$(BIN)/pytest -n 2 -m packaging

chaos: .venv/with-dev
	$(BIN)/python -m chaos $(ARGS)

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
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Runyard needs Python 3.15 or later. Name one: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".$(if $(filter product,$*),,[$*])"
	@touch $@
