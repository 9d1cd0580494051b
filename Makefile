PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN ?= runs/quickstart
PICTURE := from robust_vqa.data.scenes import load_scenes; print(load_scenes().images[-1]["path"])

.PHONY: quickstart test lint

quickstart: $(VENV)/.installed
	test -f $(RUN)/train_results.json || $(BIN)/robust-vqa train examples/recipes/quickstart.yaml --output_dir $(RUN)
	$(BIN)/robust-vqa ask --model $(RUN) "$$($(BIN)/python -c '$(PICTURE)')" "How many objects are there?"
	$(BIN)/robust-vqa compare examples/recipes/quickstart.yaml --methods mscg pdgh --seeds 0 --output_dir $(RUN)-comparison

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@
