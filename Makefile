PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-lowest install-check bench docs browser

demo: .venv/.core
	$(BIN)/fisherscope demo

test: .venv/.dev browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -rfEs --numprocesses 2

# The tests, with each dependency at the lowest version that pyproject.toml allows.
# `make test-lowest ONLY=tests/io` runs some of them.
test-lowest: .venv-lowest/.ready browser
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --quiet --numprocesses 2 $(ONLY)

# Installs the wheel, each extra alone and the git checkout in new environments, and uses them.
# `make install-check ONLY="git qiskit"` checks some of them.
install-check:
	$(PYTHON) scripts/check_imports.py
	$(PYTHON) scripts/check_install.py $(ONLY)

# `make bench ONLY="tall wide"` runs some of them.
bench: .venv/.dev .venv-peers/.ready
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# The HTML report is tested in a real browser. Without one those tests skip or, in CI, fail.
browser:
	@command -v chromium >/dev/null || (apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium) || \
		echo "chromium could not be installed. Put it on the PATH to test the HTML report."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[all,dev]'
	touch $@ .venv/.core

# The floors have wheels for the lowest Python, so set PYTHON if python3 is newer than that.
.venv-lowest/.ready: pyproject.toml scripts/lowest_versions.py scripts/declarations.py
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python scripts/lowest_versions.py > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(@D)/floors.txt \
		--editable '.[all,dev]'
	touch $@

# The peers bring torchvision, which breaks transformers beside a CPU build of torch.
.venv-peers/.ready: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) --requirement benchmarks/peers.txt
	touch $@
