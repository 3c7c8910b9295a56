PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint lock

demo: $(INSTALLED)
	rm -rf build/demo
	$(BIN)/vitrail demo build/demo

# The tests start hundreds of processes, which should not each compile the source.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q vitrail vitrail/flows/ vitrail/tasks/
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. Keeps the locked versions; add UPGRADE=--upgrade to move them.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(UPGRADE)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --requirement requirements.lock
	-$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
