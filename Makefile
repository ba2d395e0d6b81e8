PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run run-spark quick test check bench clean

run: $(VENV)/.core  ## The example: a task runs out of memory and gets a larger worker
	$(BIN)/slotwise run config/example-tasks.toml -c config/example.toml --fresh
	@echo
	$(BIN)/slotwise trace --format table prepare index summary
	@echo "Next: .venv/bin/slotwise why index, logs index, audit or report"

run-spark: $(VENV)/.spark  ## A real Spark cluster goes from 0 workers to several and back (needs Java 17)
	$(BIN)/python config/spark_demo.py

quick: $(VENV)/.dev  ## The tests that start no program and no long simulation; under a minute
	$(BIN)/pytest -n 2 -m "not slow"

# Three on two cores, since the longest tests mostly wait. The tests start slotwise thousands of times, so it is
# compiled first, which Python does not do where PYTHONDONTWRITEBYTECODE is set.
test: $(VENV)/.dev  ## A test whose program is not installed is skipped, and says so
	$(BIN)/python -m compileall -q src tests
	$(BIN)/pytest -n 3 --dist loadfile

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench  ## The figures in docs/results.md; about three hours, two of them Spark's
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) .tools .slotwise .slotwise-dry-run

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
