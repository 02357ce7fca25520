# Every target does its own set-up, inside this folder. README.md describes them.

# One profile and one set of features throughout, so that libtorch's bindings compile once.
CARGO_FLAGS := --release --workspace --locked
export REFERENCE_DIR ?= reference
DEVICE ?= auto
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
PYTHON_SOURCE := python bench scripts

.PHONY: build setup demo wheel test test-install test-compose test-clusters reference lint learning lag load bench bench-pointnav gpu-check

build: setup
	cargo build $(CARGO_FLAGS) --bins --examples

setup:
	@scripts/setup.sh

demo: build
	target/release/troupe train pointnav --run-dir $(DEMO)

wheel: setup
	rm -rf dist
	.venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist .

test: build
	@scripts/setup.sh suites
	@scripts/test-tools.sh grpcurl promtool
	cargo test $(CARGO_FLAGS)
	.venv/bin/pytest -q

test-install: wheel
	.venv/bin/pytest -q deploy/tests/test_install.py $(ARGS)

test-compose: build
	@scripts/test-tools.sh docker-compose
	.venv/bin/pytest -q deploy/tests/test_compose.py $(ARGS)

test-clusters: build
	@scripts/test-tools.sh etcd kubectl kube-apiserver kube-controller-manager
	.venv/bin/pytest -q deploy/tests/test_kubernetes.py deploy/tests/test_slurm.py $(ARGS)

reference: setup
	TROUPE_REFERENCE_DIR="$$(realpath -e -- "$$REFERENCE_DIR")" \
		cargo test $(CARGO_FLAGS) --test policy --test training --test pointnav reference::

lint:
	@scripts/setup.sh lint
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy $(PYTHON_SOURCE)

learning: build
	@scripts/setup.sh suites
	.venv/bin/python bench/learning.py $(ARGS)

lag: build
	.venv/bin/python bench/lag.py

load: setup
	cargo test $(CARGO_FLAGS) --test commands -- --ignored --nocapture --test-threads=1 $(ARGS)

bench: build
	.venv/bin/python bench/run.py $(ARGS)

bench-pointnav: build
	.venv/bin/python bench/pointnav.py $(ARGS)

gpu-check: build
	.venv/bin/python scripts/gpu_check/pack.py $(CARGO_FLAGS)
	TROUPE_TORCH="$$PWD/.venv/libtorch/torch" .venv/bin/python target/gpu-check/run $(DEVICE)
