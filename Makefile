PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SHIPPED := models/checkpoints/detector
PACKAGES := capture models service training

.PHONY: demo test lint checkpoint benchmark benchmark-gpu clean

demo: $(VENV)/.base
	$(BIN)/flowsight demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadgroup

# mypy cannot follow the package mapping in pyproject.toml, so it gets a tree of links. Editors can use it too.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/src/flowsight
	$(foreach package,$(PACKAGES),ln -sfn ../../../$(package) build/src/flowsight/$(package);)
	MYPYPATH=build/src $(BIN)/mypy -p flowsight

# As root, with the lab's programs (docs/training.md). CAPTURES has a manifest.csv, FLOWS is the corrected
# CIC-IDS2017's, and MORE_FLOWS are further labelled files for the network that scores flow by flow.
checkpoint: $(VENV)/.dev
	$(BIN)/python -m flowsight.training.lab.record build/lab
	$(BIN)/flowsight train detector $(CAPTURES) build/lab $(FLOWS) -o build/detector
	$(BIN)/flowsight train mig $(CAPTURES) build/lab --model build/detector -o build/hosts --compare
	$(BIN)/flowsight train cso-cnn $(CAPTURES) build/lab --model build/detector -o build/stage
	$(BIN)/flowsight train posture $(CAPTURES) build/lab --model build/detector -o build/posture --compare
	$(BIN)/flowsight train gan-loop $(CAPTURES) build/lab $(FLOWS) $(MORE_FLOWS) -o build/flows --split random --balance none --epochs 60
	cp $(addprefix build/detector/,*.json *.onnx *.safetensors) $(SHIPPED)
	$(foreach part,hosts stage posture flows,cp build/$(part)/report.json build/$(part)/$(part)/* $(SHIPPED)/$(part) &&) true
	$(BIN)/python docs/generate.py

benchmark: $(VENV)/.dev
	$(BIN)/pip install --quiet nfstream
	$(BIN)/python benchmarks/run.py $(DATA)

benchmark-gpu: $(VENV)/.dev
	$(BIN)/python benchmarks/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[torch,dev]' torch==2.13.0
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python cicflowmeter==0.4.2  # it asks for 3.12, and runs on 3.11
	touch $@ $(VENV)/.base

clean:
	rm -rf $(VENV) build dist *.egg-info
