PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: demo test test-system lint benchmark wheels lock

demo: .venv/installed
	rm -rf .venv/demo
	$(BIN)/t5x train --gin_file=demo.gin --gin.MODEL_DIR=.venv/demo
	$(BIN)/t5x export .venv/demo runs/demo-export

test: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses 2 -m 'not slow and not system'

test-system: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses 2 -m 'system and not slow'

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-for-tests
	$(BIN)/python -m benchmarks

# What benchmarks/gpu.sh needs beyond a usual JAX and PyTorch image with Python 3.12.
wheels: .venv/installed
	$(BIN)/pip download --quiet --constraint requirements.lock --no-deps --only-binary :all: --python-version 3.12 \
		--dest .wheels annotated-types backports.zstd gin-config platformdirs pydantic pydantic-core tensorboardX \
		typing-extensions typing-inspection xxhash

# Needs uv. The result names versions only, so it installs from any index.
lock:
	uv pip compile pyproject.toml --extra test --universal --python-version $(shell cat .python-version) --no-annotate --no-header \
		--quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# Exports are also tested in Transformers 4, from a folder of its own.
.venv/installed-for-tests: .venv/installed
	$(INSTALL) --editable '.[test]'
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/transformers-4 \
		transformers==4.57.6 huggingface-hub==0.36.0 tokenizers==0.22.1
	touch $@
