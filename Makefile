PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
PYTEST := $(BIN)/pytest $(PARALLEL)
OLDEST ?= .venv/oldest

.PHONY: run test test-thorough test-all test-oldest coverage lint bench accelerator notebooks docs constraints

run: .venv/base
	$(BIN)/jaxrl-hier train hiro-point-maze --out runs/hiro-point-maze

test: .venv/dev
	$(PYTEST) -m "not slow and not thorough"

test-thorough: .venv/dev
	$(PYTEST) -m "thorough and not slow"

test-all: .venv/dev
	$(PYTEST)

# Installs the oldest versions that setup.cfg admits, and then the test tools, which upgrade nothing.
# WITH=jax==0.12.2 tries them beside a newer package, and TESTS chooses pytest's arguments.
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(OLDEST)/bin/uv pip install --python $(OLDEST) --resolution lowest-direct \
		-e '.[atari,cluster,data,dmc,mujoco]' $(WITH)
	$(OLDEST)/bin/uv pip install --python $(OLDEST) --quiet -e '.[dev]'
	$(OLDEST)/bin/pytest -m "not slow" $(or $(TESTS),$(PARALLEL))

coverage: .venv/dev
	$(PYTEST) -m "not slow" --cov jaxrl_hier --cov-fail-under 90

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev .venv/peers/installed
	$(INSTALL) seaborn && $(INSTALL) --no-deps gymnax==1.1.0
	$(BIN)/python experiments/bench/compare.py .venv/peers/bin/python
	$(BIN)/python experiments/bench/scaling.py
	$(BIN)/python experiments/bench/workers.py

accelerator: .venv/dev
	$(BIN)/python experiments/accelerator.py

# Any warning, such as a broken link, fails the build. So that none is missed, it starts afresh.
docs: .venv/docs
	rm -rf build/site build/doctrees
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/_generator \
		--doctree-dir build/doctrees . build/site
	@echo "Open build/site/index.html"

notebooks: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

# Pins the newest versions, for every Python from 3.11. Needs uv. Test on 3.11 and 3.13 afterwards.
constraints:
	uv pip compile setup.cfg --extra dev --extra docs --extra experiments --universal \
		--python-version 3.11 --upgrade --no-header --no-annotate --quiet --output-file constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxrl_hier needs Python 3.11 or later. Name one: make PYTHON=python3.13 ...")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/base: setup.cfg constraints.txt | .venv/pyvenv.cfg
	@echo "Installing into .venv, which takes a minute or two."
	$(INSTALL) -e .
	@touch $@

.venv/docs: setup.cfg constraints.txt | .venv/pyvenv.cfg
	@echo "Installing into .venv, which takes a minute or two."
	$(INSTALL) -e '.[docs]'
	@touch .venv/base $@

.venv/peers/installed: experiments/bench/peers.txt | .venv/pyvenv.cfg
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

.venv/dev: setup.cfg constraints.txt | .venv/pyvenv.cfg
	@echo "Installing into .venv, which takes a minute or two."
	$(INSTALL) -e '.[dev,docs]'
	@touch .venv/base .venv/docs $@
