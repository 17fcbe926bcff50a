PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda
# Two workers that each spread their products over all cores would wait on each other.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo quick test docs site benchmarks gpu-check

demo: .venv/installed
	$(BIN)/attngraph demo

quick: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(PYTEST) @tests/quick.txt

test: site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npx --yes oxlint@1.99.0 netsci
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST)

docs: .venv/installed
	$(BIN)/python docs/write_commands.py > docs/reference/commands.md

site: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir site/.doctrees docs site

benchmarks: .venv/installed
	$(BIN)/python -m benchmarks

# It installs and downloads nothing, so it takes the Python that is there.
OFFLINE := HF_HUB_OFFLINE=1 PYTHONPATH=.:store:cli $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu-check:
	ATTNGRAPH_DEVICE=$(DEVICE) $(OFFLINE) -m pytest tests/devices
	$(OFFLINE) -m benchmarks.gpu $(DEVICE)

# torch goes in first and pinned, or the package's wide range would fetch the newest.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[capture,dask,molecules,ogb,site,dev]'
	$(BIN)/pip install --quiet --no-deps timm  # its torchvision would replace this torch, or fail beside it
	touch $@
