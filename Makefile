PYTHON ?= python3
BIN := .venv/bin
# Or each of the daemons that the tests start would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-installs test-long benchmark gpu-check docs constraints lint install clean

demo: install  ## DATA=MANIFEST runs it on your own pairs, and STAY=1 keeps its console open
	$(BIN)/wood-monitor demo $(if $(DATA),--data "$(DATA)") $(if $(STAY),--stay)

test: install  ## The integration tests mostly wait, so four files run at once, each process with its own servers
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

test-installs: | $(BIN)/uv  ## The built package on the oldest and the newest Python, and with its lower bounds
	echo 3.11 lowest-direct 3.11 highest 3.14 highest | OMP_NUM_THREADS=1 xargs -n 2 -P 3 tests/tools/fresh_install.sh

test-long: install
	$(BIN)/pytest -m long

benchmark: .venv/peers/installed  ## OPTIONS=--help lists its options
	PYTHONPATH=tests/support:tests/tools .venv/peers/bin/python -m benchmark $(OPTIONS)

gpu-check:  ## With no .venv it uses PYTHON's own packages, so that it needs no network
	HF_HUB_OFFLINE=1 PYTHONPATH=$(subst $() ,:,$(abspath monitor trainer tests/support tests/tools)) \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m gpu_check

docs: install  ## The settings page and the messages' schemas
	$(BIN)/python tests/tools/settings_page.py
	$(BIN)/python tests/tools/schemas.py

# For the oldest Python that we support. Each build of torch brings its own CUDA libraries and Triton, so those stay out.
constraints: | $(BIN)/uv  ## Pins the image's packages to their latest versions
	pins=$$($(BIN)/uv pip compile pyproject.toml --extra dicom-gpl --extra msk --extra s3 --extra schemas --quiet --no-header --no-annotate \
		--python-version 3.11 --python-platform x86_64-manylinux_2_28 --only-binary :all:) && \
	{ echo '# Written by `make constraints`.'; echo "$$pins" | grep -Ev '^(nvidia-|cuda-|triton==)'; } > deploy/constraints.txt

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

# Apart, because the peers would hold back our own dependencies.
.venv/peers/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --compile-bytecode --python $(@D)/bin/python --editable ".[dev,peers]"
	touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "error: this needs Python 3.11 or later with venv; run: sudo apt-get install python3-venv" \
			"(or name one: make PYTHON=python3.12)" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

clean:
	rm -rf .venv dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
