PYTHON ?= python3
VENV ?= .venv
EXTRAS ?=
BIN := $(abspath $(VENV))/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint wheelhouse
install: $(VENV)/installed

# The stamp lets every later run go without the network.
$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[all,test,lint]"
	touch $@

demo: install
	"$(BIN)/fedrock" demo

test: install
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses auto --dist loadfile -ra

# mypy and import-linter read the package as it is installed, with cli/ and templates/ inside it.
lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lint/fedrock && mkdir -p build/lint/fedrock
	cd build/lint/fedrock && ln -s ../../../cli ../../../templates . && for part in ../../../fedrock/*; do ln -s $$part .; done
	cd build/lint && "$(BIN)/mypy" --strict --config-file ../../pyproject.toml -p fedrock
	cd build/lint && "$(BIN)/lint-imports" --no-logo ../../pyproject.toml

# The base install, for a server or a transfer host. For a site: make wheelhouse EXTRAS=all
wheelhouse:
	rm -rf wheelhouse
	$(PYTHON) scripts/wheelhouse.py --out wheelhouse --extras "$(EXTRAS)"
