PYTHON ?= python3
VENV ?= .venv
SHARED ?= ../shared
BIN := $(VENV)/bin
READY := $(VENV)/.ready
GENERATED := converter/_schemas

export ORT_DISABLE_TELEMETRY = 1
export HF_HUB_DISABLE_TELEMETRY = 1

.PHONY: setup demo test test-floors test-newest coverage lint schemas corpus conformance-sample conformance fuzz bench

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

# The code that this release generates sets our floor for protobuf. It would hold protobuf back, so it is kept apart.
PROTOC := build/grpcio-tools-1.76.0

$(PROTOC): | $(READY)
	$(BIN)/pip install --quiet --no-deps --target $@ grpcio-tools==1.76.0

generate = PYTHONPATH=$(PROTOC) $(BIN)/python -m grpc_tools.protoc -I$(GENERATED)=schemas --python_out=$(1) --pyi_out=$(1) schemas/*.proto \
	&& cp schemas/*.fbs $(1)/$(GENERATED)/ && $(BIN)/python scripts/operators_page.py > $(1)/docs/operators.md

schemas: $(READY) $(PROTOC)
	$(call generate,.)

lint: $(READY) $(PROTOC)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/schemas && mkdir -p build/schemas/docs
	$(call generate,build/schemas)
	diff -r -x __init__.py -x __pycache__ build/schemas/$(GENERATED) $(GENERATED)
	diff build/schemas/docs/operators.md docs/operators.md

CORPUS := OMP_NUM_THREADS=1 $(BIN)/python $(SHARED)/accept/corpus.py

# refuse_python_if demands a refusal for a Python branch on a value, which converts to an If.
cases = $$(ls -d $(SHARED)/corpus/$(1)/ | grep -v /refuse_python_if/)

corpus: $(READY)
	$(CORPUS) $(call cases,*/*)

# The tests and the corpus with the oldest and the newest versions that we admit. See docs/versions.md.
FLOORS ?= build/floors
NEWEST ?= build/newest

define test_in
	test -x $(1)/bin/python || $(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet $(2) --editable '.[all,dev]'
	$(MAKE) --keep-going --old-file $(1)/.ready VENV=$(1) test corpus
endef

test-floors:
	$(call test_in,$(FLOORS),--constraint constraints-floors.txt)

test-newest:
	$(call test_in,$(NEWEST),--upgrade --upgrade-strategy eager)

# A fixed part of `conformance` that is short enough for CI. Its targets run side by side.
conformance-sample: $(READY)
	$(MAKE) --jobs 2 --output-sync sample-pytorch-operators sample-corpus sample-onnx-operators sample-tests

.PHONY: sample-pytorch-operators sample-corpus sample-onnx-operators sample-tests

sample-pytorch-operators:
	$(BIN)/python $(SHARED)/accept/opinfo.py --samples 1 --at-least 0.97

# Every twelfth case, so that the sample grows with the corpus.
EVERY_TWELFTH = $$(printf '%s\n' $(call cases,$(1)) | awk 'NR % 12 == $(2)')

sample-corpus:
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,*/*,0) --via-ir
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,pytorch/*,1) --flags='--opset 23'
	$(CORPUS) --jobs 1 $(call EVERY_TWELFTH,pytorch/*,2) --flags='--opset 17'

sample-onnx-operators:
	$(BIN)/python $(SHARED)/accept/onnx_nodes.py

sample-tests:
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m conformance_sample

# The longest come first. One that fails does not stop the others.
CONFORMANCE := $(addprefix conformance-,architectures tests consumers corpus-forms corpus-opsets suites \
	pytorch-operators onnx-operators random-programs)
ACCEPT := OMP_NUM_THREADS=1 $(BIN)/python $(SHARED)/accept

.PHONY: $(CONFORMANCE)

conformance: $(READY)
	$(MAKE) --jobs 2 --keep-going --output-sync=line $(CONFORMANCE)

conformance-architectures:
	mkdir -p build && $(ACCEPT)/architectures.py --tsv build/architectures.tsv

conformance-tests:
	$(BIN)/pip install --quiet --no-deps scikit-image  # for its photographs
	# jax stays out of the environment, where it would slow TensorFlow's import in the benchmarks.
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/jax jax==0.10.2
	PYTHONPATH=$(CURDIR)/build/jax $(BIN)/pytest -q -m conformance tests/frontends/keras/test_backends.py
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m conformance

conformance-consumers:
	for runtime in 'openvino --at-least 0.95' 'opencv --at-least 0.85' 'tract --at-least 0.75'; do \
		$(ACCEPT)/consumers.py $$runtime $(foreach kind,pytorch tensorflow caffe,$(call cases,$(kind)/*)) || exit; done

conformance-corpus-forms:
	$(CORPUS) --jobs 1 $(call cases,*/*) --via-ir
	for form in pt2 trace script; do $(CORPUS) --jobs 1 $(call cases,pytorch/*) --form $$form || exit; done

conformance-corpus-opsets:
	for flags in '--opset 23' --no-optimize; do $(CORPUS) --jobs 1 $(call cases,pytorch/*) --flags="$$flags" || exit; done
	for opset in 17 13; do $(CORPUS) --jobs 1 $(call cases,pytorch/*) --flags="--opset $$opset" --at-least 0.8 || exit; done

conformance-suites:
	$(CORPUS) --jobs 1 $(addprefix $(SHARED)/suites/,edges python reports)
	$(BIN)/pytest -q $(addprefix $(SHARED)/accept/,test_trust.py test_robustness.py)

conformance-pytorch-operators:
	$(ACCEPT)/opinfo.py
	$(ACCEPT)/opinfo.py --seed 1 --samples 5

conformance-onnx-operators:
	$(ACCEPT)/onnx_nodes.py
	$(ACCEPT)/onnx_nodes.py --constants
	for opset in 17 13; do $(ACCEPT)/onnx_nodes.py --opset $$opset --at-least 0.6 || exit; done

conformance-random-programs:
	for seed in 0 1; do $(ACCEPT)/random_programs.py --count 450 --seed $$seed --at-least 0.98 || exit; done

FUZZ_SECONDS ?= 600

fuzz: $(READY)
	$(BIN)/python -c 'from tests.fuzz_targets import TARGETS; print(*TARGETS)' \
		| xargs -n 1 -P 2 $(BIN)/python -m tests.fuzz --cpu-seconds $(FUZZ_SECONDS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ROWS)
