PYTHON ?= python3
BIN := .venv/bin
TOOLS := $(CURDIR)/.tools
CONDA ?= micromamba
STUBS := scaler/api/stubs
PROTOC = $(BIN)/python -m grpc_tools.protoc -I$(STUBS)=proto \
	--plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy --plugin=protoc-gen-mypy_grpc=$(BIN)/protoc-gen-mypy_grpc \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	$(STUBS)/externalscaler.proto

.PHONY: demo test test-slow e2e lint format stubs bench

demo: .venv/.run
	@$(BIN)/keda-azure-scaler demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --ignore tests/e2e -n 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest --ignore tests/e2e -n 2 --dist worksteal -m slow $(ARGS)

e2e: .venv/.dev .tools/.installed
	PATH="$(TOOLS)/bin:$$PATH" $(BIN)/pytest tests/e2e -n 3 $(ARGS)

bench: .venv/.dev .venv/.bench .tools/.installed
	PATH="$(TOOLS)/bin:$$PATH" $(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf .venv/stubs && mkdir .venv/stubs && $(call PROTOC,.venv/stubs)
	diff -r -x __init__.py -x __pycache__ .venv/stubs/$(STUBS) $(STUBS) || { echo "Stale stubs: run make stubs."; exit 1; }

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

stubs: .venv/.dev
	$(call PROTOC,.)

.venv/.run: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed; set PYTHON." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: requirements-%.txt .venv/.run
	$(BIN)/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

.tools/.installed: tools.txt
	rm -rf .tools
	$(CONDA) create --yes --quiet --prefix $(TOOLS) --override-channels --channel conda-forge --file tools.txt
	@touch $@
