PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := fss-work/demo
# The demo always uses the built-in shapes set, whatever FSS_DATA says.
FSS := FSS_DATA= FSS_WORKDIR=$(DEMO) $(BIN)/fss
FIRST_RUN := import json, sys; print(json.load(sys.stdin)["runs"][0])

.PHONY: setup test lint demo weights

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Retrain the shipped heads: make weights VOC=path/to/VOCdevkit COCO=path/to/coco
weights: setup
	$(BIN)/python scripts/build_weights.py "$(VOC)" "$(COCO)"

demo: setup
	$(FSS) prompts build
	$(FSS) cache-features
	$(FSS) train --arch mtgnet --fold 2
	$(FSS) evaluate --arch mtgnet --fold 2 --picture $(DEMO)/predictions.png
	$(FSS) ablate --tau 0.5:0.9:0.2 --fold 2 --reuse "$$($(FSS) train --fold 2 --json | $(BIN)/python -c '$(FIRST_RUN)')"
	@echo "The picture of predictions is $(DEMO)/predictions.png"
