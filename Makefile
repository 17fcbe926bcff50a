PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs benchmarks

demo: .venv/installed
	$(BIN)/attngraph demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npx --yes oxlint@1.99.0 netsci
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

docs: .venv/installed
	$(BIN)/python docs/write_commands.py > docs/commands.md

benchmarks: .venv/installed
	$(BIN)/python -m benchmarks

# torch goes in first and pinned, or the package's wide range would fetch the newest.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[capture,dask,molecules,ogb,dev]'
	$(BIN)/pip install --quiet --no-deps timm  # its torchvision would replace this torch, or fail beside it
	touch $@
