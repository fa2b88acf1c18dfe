# The active Python if it has torch; otherwise a .venv that the first run sets up.
ifndef PYTHON
HAS_TORCH := import importlib.util as u, sys; u.find_spec("torch") and print(sys.executable)
PYTHON := $(or $(shell python3 -c '$(HAS_TORCH)'),.venv/bin/python)
endif

# ninja and the linters may be installed beside the interpreter.
export PATH := $(abspath $(dir $(shell command -v $(PYTHON) || echo $(PYTHON)))):$(PATH)
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))

.PHONY: demo test bench build build-here docs lint format clean

# The import compiles, and no more than the demo needs.
demo: needs-demo needs-build
	$(PYTHON) examples/link_prediction.py $(ARGS)

test: needs-test build-here
	$(PYTHON) -m pytest $(ARGS)

bench: needs-test build-here
	$(PYTHON) -m benchmarks $(ARGS)

build: needs-build
	$(PYTHON) setup.py --quiet build_ext --inplace

build-here: needs-build
	$(PYTHON) setup.py --quiet build_ext --inplace --this-machine

# Reads the sources, and needs neither torch nor the library.
docs: needs-docs
	$(PYTHON) -m mkdocs build --strict

lint: needs-lint
	ruff check .
	ruff format --check .
	mypy
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) tools/tidy.py

format: needs-lint
	ruff check --quiet --fix-only .
	ruff format --quiet .
	@clang-format -i $(CXX_FILES)

clean:
	rm -rf build torch_ext/*.so

CXX_FILES = $(shell find csrc tests examples benchmarks -path 'examples/*/build' -prune -o \
	\( -name '[!.]*.h' -o -name '[!.]*.cpp' -o -name '[!.]*.cu' \) -print)

# Installs only what is missing, so a complete environment needs neither pip nor a network.
needs-%: | $(if $(filter .venv/bin/python,$(PYTHON)),.venv/bin/pip)
	@$(PYTHON) tools/install_missing.py $*

.venv/bin/pip:
	python3 -m venv .venv
