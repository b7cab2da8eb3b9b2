# Debian keeps PostgreSQL's server off the PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/conda/bin$(addprefix :,$(lastword $(wildcard /usr/lib/postgresql/*/bin)))
# The tests start many processes, and compiling torch afresh would cost each of them seconds.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
UV = $$(command -v uv || echo .tools/uv/bin/uv)

.PHONY: demo quick test lint faults bench install services lock

demo: install
	$(BIN)/churnwatch demo

quick: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not services and not slow"

# The tests spend much of their time waiting for services, so three at once keep two cores busy.
test: install services
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: install services
	FAULTS=300 $(BIN)/pytest tests/faults --capture=no

bench: install services .tools/quix/installed
	$(BIN)/python -m benchmarks.throughput

install: .venv/installed

# Tests that need a missing service skip and say why. Under CI=true they fail.
services:
	@scripts/need redis-server redis-server redis redis-server
	-@scripts/need promtool prometheus prometheus prometheus
	-@scripts/need initdb postgresql postgresql postgresql
	-@scripts/need chromium chromium ""
	-@scripts/need firefox-esr firefox-esr ""
	-@scripts/need systemd-analyze systemd ""
	-@scripts/need openssl openssl openssl openssl
	-@scripts/need docker-compose "" docker-compose docker-compose
	-@scripts/need kubectl "" kubectl kubernetes-client
	-@scripts/need npm "" node nodejs
	-@scripts/need go golang-go go go-nocgo

.venv/installed: requirements.txt pyproject.toml
	scripts/setup-python
	@touch $@

# Quix Streams pins libraries that we share, so the peer benchmarks get an environment of their own.
.tools/quix/installed: requirements.txt
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .tools/quix
	$(UV) pip install --quiet --python .tools/quix --editable . 'quixstreams>=3.23,<4' $$(grep -oE '^(torch|numba)==[^ ]+' requirements.txt)
	@touch $@

lock:
	$(UV) pip compile --quiet pyproject.toml --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate --output-file requirements.txt
