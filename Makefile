PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# XGBoost's CPU build is much smaller. It must never be installed beside the full one.
XGBOOST := $(if $(filter Darwin,$(shell uname)),xgboost,xgboost-cpu)

LOWEST := .venv/lowest
LOWEST_TESTS := tests/test_api.py tests/test_adapter.py tests/test_estimator.py tests/test_storage.py \
	tests/formats tests/decisions tests/data/test_files.py tests/data/test_schema.py \
	tests/methods/test_ot3a.py tests/methods/test_auto.py tests/labels tests/cli/test_commands.py \
	tests/deployment/test_labels.py tests/deployment/test_rows.py tests/models/test_wrap*.py

.PHONY: install demo lint test test-lowest

install: .venv/.dev

demo: .venv/.core
	$(BIN)/tabtide run quickstart --out runs/quickstart

lint: install
	test ! -e platform/__init__.py  # it would shadow Python's own `platform`
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# The Python interface on the lowest versions of its dependencies, without Ray.
test-lowest: $(LOWEST)/.installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest --numprocesses 2 -m "not ray" $(LOWEST_TESTS)

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.core
	$(PIP) --editable '.[dev]'
	$(BIN)/pip show --quiet xgboost 2>/dev/null || $(PIP) '$(XGBOOST)>=3,<4'
	touch $@

# PyPI's torch 2.7 is a CUDA build of several gigabytes, so this takes conda-forge's CPU build.
$(LOWEST)/.installed: pyproject.toml constraints-lowest.txt
	rm -rf $(LOWEST)
	micromamba create --yes --quiet --prefix $(abspath $(LOWEST)) --channel conda-forge \
		python=3.11 pip 'pytorch=2.7.*=cpu*'
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --requirement constraints-lowest.txt \
		'$(XGBOOST)==3.0.0' hypothesis openpyxl polars pyreadstat pytest pytest-timeout pytest-xdist
	$(LOWEST)/bin/python -m pip install --quiet --no-deps --editable .
	touch $@
