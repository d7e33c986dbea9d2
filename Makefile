PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The folder that holds data/coco and data/bccd. docs/development.md describes it.
DATA = $(or $(RCNN_IO_TEST_DATA),$(error set RCNN_IO_TEST_DATA to the folder that holds data/))/data
SOURCES := pyproject.toml setup.py $(wildcard $(addprefix rcnn_io/_native/*.,pyx pxi h))

.PHONY: demo test lint test-numpy2 test-install test-cu112 bench bench-scale bench-peers accuracy

# One pip command, so that the resolver keeps the NumPy that MXNet needs.
$(VENV)/installed: $(SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[cpu,test,lint]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/rcnn-io demo

test: $(VENV)/installed
	$(BIN)/pytest

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Everything but MXNet, on NumPy 2, from an installed wheel. Try PYTHON=python3.13.
test-numpy2:
	$(PYTHON) -m venv --clear .venv-numpy2
	.venv-numpy2/bin/pip install --quiet '.[test]' 'numpy>=2' $(ALSO)
	.venv-numpy2/bin/pytest

test-install: $(VENV)/installed
	bash tools/test_install.sh $(abspath $(BIN))/python

test-cu112:
	bash tools/test_cu112.sh $(PYTHON)

bench: $(VENV)/installed
	$(BIN)/rcnn-io bench --coco $(DATA)/coco/instances.json

bench-scale: $(VENV)/installed
	$(BIN)/python tools/bench_scale.py --coco $(DATA)/coco/instances.json

.venv-peers/installed: $(SOURCES)
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable '.[cpu]' nvidia-dali-cuda120==2.4.0 \
		portalocker requests scipy tqdm yacs pandas==1.5.3 autocfg
	# Without its dependencies, which name a second build of OpenCV.
	.venv-peers/bin/pip install --quiet --no-deps gluoncv==0.10.5.post0
	touch $@

bench-peers: .venv-peers/installed
	.venv-peers/bin/python tools/bench_peers.py --coco $(DATA)/coco/instances.json

TRAIN = $(BIN)/python tools/train.py --ctx cpu0 cpu1
EVALUATE = $(BIN)/python tools/evaluate.py --ctx cpu0 cpu1

accuracy: $(VENV)/installed
	$(BIN)/pip install --quiet huggingface_hub safetensors
	rm -rf runs/accuracy
	$(TRAIN) --model faster --data shapes --epochs 4 --run runs/accuracy/faster
	$(EVALUATE) --data shapes --run runs/accuracy/faster
	$(TRAIN) --model mask --masks box --data shapes --epochs 3 --run runs/accuracy/mask-box
	$(EVALUATE) --data shapes --run runs/accuracy/mask-box
	$(TRAIN) --model mask --masks full --data shapes --epochs 3 --run runs/accuracy/mask-full
	$(EVALUATE) --data shapes --run runs/accuracy/mask-full
	$(TRAIN) --model fpn --backbone resnet18 --width 64 --scale 384 512 --flip-vertical \
		--data $(DATA)/bccd --image-set trainval --epochs 6 --run runs/accuracy/bccd
	$(EVALUATE) --data $(DATA)/bccd --image-set test --run runs/accuracy/bccd
	grep . runs/accuracy/*/scores.json
