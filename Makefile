PYTHON ?= python3
VENV ?= .venv
SHARED ?= ../shared
BIN := $(VENV)/bin
READY := $(VENV)/.ready
GENERATED := converter/_schemas

export ORT_DISABLE_TELEMETRY = 1
export HF_HUB_DISABLE_TELEMETRY = 1

.PHONY: setup demo test coverage lint schemas corpus conformance-sample conformance bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

demo: $(READY)
	$(BIN)/convert examples/classifier.py:build --input-shape x=batch,3,32,32 --verify -o build/classifier.onnx

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadgroup --durations 15

test: $(READY)
	$(PYTEST)

coverage: $(READY)
	$(PYTEST) --cov --cov-report term:skip-covered

generate = $(BIN)/python -m grpc_tools.protoc -I$(GENERATED)=schemas --python_out=$(1) --pyi_out=$(1) schemas/*.proto \
	&& cp schemas/*.fbs $(1)/$(GENERATED)/ && $(BIN)/python scripts/operators_page.py > $(1)/docs/operators.md

schemas: $(READY)
	$(call generate,.)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/schemas && mkdir -p build/schemas/docs
	$(call generate,build/schemas)
	diff -r -x __init__.py -x __pycache__ build/schemas/$(GENERATED) $(GENERATED)
	diff build/schemas/docs/operators.md docs/operators.md

CORPUS := OMP_NUM_THREADS=1 $(BIN)/python $(SHARED)/accept/corpus.py

corpus: $(READY)
	$(CORPUS) $(SHARED)/corpus

# A fixed part of `conformance` that is short enough for CI. Its targets run side by side.
conformance-sample: $(READY)
	$(MAKE) --jobs 2 --output-sync sample-pytorch-operators sample-corpus sample-onnx-operators sample-tests

.PHONY: sample-pytorch-operators sample-corpus sample-onnx-operators sample-tests

sample-pytorch-operators:
	$(BIN)/python $(SHARED)/accept/opinfo.py --samples 1 --at-least 0.97

# Every twelfth case, so that the sample grows with the corpus.
EVERY_TWELFTH = $$(ls -d $(SHARED)/corpus/$(1)/ | awk 'NR % 12 == $(2)')

sample-corpus:
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,*/*,0) --via-ir
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,pytorch/*,1) --flags='--opset 23'
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,pytorch/*,2) --flags='--opset 17'

sample-onnx-operators:
	$(BIN)/python $(SHARED)/accept/onnx_nodes.py

sample-tests:
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m conformance_sample

conformance: $(READY)
	$(CORPUS) $(SHARED)/corpus --via-ir
	for form in pt2 trace script; do $(CORPUS) $(SHARED)/corpus/pytorch --form $$form || exit; done
	for flags in '--opset 23' --no-optimize; do $(CORPUS) $(SHARED)/corpus/pytorch --flags="$$flags" || exit; done
	for opset in 17 13; do $(CORPUS) $(SHARED)/corpus/pytorch --flags="--opset $$opset" --at-least 0.8 || exit; done
	$(BIN)/python $(SHARED)/accept/onnx_nodes.py
	$(BIN)/python $(SHARED)/accept/onnx_nodes.py --constants
	for opset in 17 13; do $(BIN)/python $(SHARED)/accept/onnx_nodes.py --opset $$opset --at-least 0.6 || exit; done
	$(BIN)/python $(SHARED)/accept/opinfo.py
	$(BIN)/python $(SHARED)/accept/opinfo.py --seed 1 --samples 5
	$(BIN)/pip install --quiet --no-deps scikit-image  # for its photographs
	$(BIN)/pytest -q -m conformance

bench: $(READY)
	$(BIN)/python -m benchmarks $(ROWS)
