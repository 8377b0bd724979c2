PYTHON ?= python3.15
VENV ?= .venv
PEERS = build/peers

.PHONY: demo test lint docs bench

demo: $(VENV)/installed
	@$(VENV)/bin/riata demo

test: $(VENV)/installed-dev
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Always a clean build: Sphinx does not detect changes to the shared parameter descriptions.
docs: $(VENV)/installed-docs
	rm -rf docs/generated build/docs build/doctrees
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees docs build/docs
	@echo "Open build/docs/index.html"

# These two variables would restrict OpenBLAS to the kernels of an older processor.
BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(VENV)/bin/python -m

bench: $(VENV)/installed-dev $(PEERS)/installed
	$(BENCH) benchmarks $(ARGS)
	$(BENCH) benchmarks.chart

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

# glmnet runs in R. celer, glum and adelie have no wheels for Python 3.15, and adelie requires
# NumPy 1. PySpark requires Java.
$(PEERS)/installed:
	@command -v micromamba >/dev/null || { echo "make bench requires micromamba on the PATH."; exit 1; }
	$(PYTHON) -m venv $(PEERS)/python
	$(PEERS)/python/bin/python -m pip install --quiet scikit-learn skglm dask-glm 'dask[complete]' pyspark
	micromamba create -y -q -p $(abspath $(PEERS))/r -c conda-forge 'r-glmnet>=5' r-domc
	micromamba create -y -q -p $(abspath $(PEERS))/python312 -c conda-forge python=3.12 pip
	$(PEERS)/python312/bin/python -m pip install --quiet celer glum
	$(PEERS)/python312/bin/python -m venv $(PEERS)/adelie
	$(PEERS)/adelie/bin/python -m pip install --quiet adelie 'numpy<2'
	touch $@
