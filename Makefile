PYTHON ?= python3
BIN := .venv/bin
FOR ?= 10m
LOWEST ?= .venv/lowest
CORE_TESTS ?= --ignore=tests/integrations
FRAMEWORK_TESTS ?= tests/integrations

.PHONY: run test soak soak-audit lowest e2e check generate bench pin

# The whole system on loopback, with the quickstart's tools. Ctrl-C stops it.
run: .venv/installed
	$(BIN)/toolcrib up -f examples/quickstart

# Each worker starts a local system of its own. Tests spend much of their time waiting, so three suit two cores.
test: .venv/installed
	$(BIN)/pytest -n 3 --dist loadfile

# The model-based test, for as long as FOR says.
soak: .venv/installed
	TOOLCRIB_SOAK=$(FOR) $(BIN)/pytest --timeout=0 -s tests/model

# 100,000 calls, archived to a folder and to S3 while the archiver is killed and the store goes away.
soak-audit: .venv/installed
	TOOLCRIB_AUDIT_CALLS=100000 $(BIN)/pytest --timeout=0 -s tests/audit/test_durability.py

# The tests, on the lowest versions that pyproject.toml allows. The frameworks need newer versions of some of
# those libraries, so they are installed only after the rest has been tested.
lowest: .venv/installed
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install -q -p $(LOWEST) --resolution lowest-direct -r pyproject.toml -e .
	$(BIN)/uv pip freeze -q -p $(LOWEST) --exclude-editable >$(LOWEST)/versions.txt
	$(BIN)/uv pip install -q -p $(LOWEST) -c $(LOWEST)/versions.txt --group dev
	$(LOWEST)/bin/pytest $(CORE_TESTS)
	$(BIN)/uv pip install -q -p $(LOWEST) --resolution lowest-direct -r pyproject.toml --all-extras
	$(LOWEST)/bin/pytest $(FRAMEWORK_TESTS)

# The chart on real pods: on kind, or on the cluster in TOOLCRIB_E2E_KUBECONFIG. See docs/how-to/install.md.
e2e: .venv/installed
	$(BIN)/pytest tests/e2e

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

# Rewrites the files that come from the resource models.
generate: .venv/installed
	$(BIN)/python scripts/generate.py

bench: .venv/installed
	$(BIN)/python -m benchmarks

# Moves constraints.txt to the newest versions that resolve together.
pin: .venv/installed
	$(BIN)/uv pip compile -q --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q -p $(BIN)/python --compile-bytecode -c constraints.txt \
		-r pyproject.toml --all-extras --group dev -e .
	touch $@
