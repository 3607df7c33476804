PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := capture models service training

.PHONY: demo test lint checkpoint benchmark benchmark-gpu clean

demo: $(VENV)/.base
	$(BIN)/flowsight demo

test: $(VENV)/.dev
	$(BIN)/pytest

# mypy cannot follow the package mapping in pyproject.toml, so it gets a tree of links. Editors can use it too.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/src/flowsight
	$(foreach package,$(PACKAGES),ln -sfn ../../../$(package) build/src/flowsight/$(package);)
	MYPYPATH=build/src $(BIN)/mypy -p flowsight

# As root, with the lab's programs (docs/training.md). CAPTURES has a manifest.csv, and FLOWS is CIC-IDS2017's.
checkpoint: $(VENV)/.dev
	$(BIN)/python -m flowsight.training.lab.record build/lab
	$(BIN)/flowsight train detector $(CAPTURES) build/lab $(FLOWS) -o models/checkpoints/detector
	rm models/checkpoints/detector/report.html
	$(BIN)/python docs/generate.py

benchmark: $(VENV)/.dev
	$(BIN)/pip install --quiet nfstream
	$(BIN)/python benchmarks/files.py $(CAPTURES)
	$(BIN)/python benchmarks/frame.py
	$(BIN)/python benchmarks/http_score.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/transport.py $(CAPTURES)

benchmark-gpu: $(VENV)/.dev
	$(BIN)/python benchmarks/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[torch,dev]' torch==2.13.0
	touch $@ $(VENV)/.base

clean:
	rm -rf $(VENV) build dist *.egg-info
