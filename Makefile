PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test e2e check generate bench pin

# The whole system on loopback, with the quickstart's tools. Ctrl-C stops it.
run: .venv/installed
	$(BIN)/toolcrib up -f examples/quickstart

test: .venv/installed
	$(BIN)/pytest

# The chart on real pods: on kind, or on the cluster in TOOLCRIB_E2E_KUBECONFIG. See docs/install.md.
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
