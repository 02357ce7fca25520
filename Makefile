# Every target does its own set-up, inside this folder. README.md describes them.

# One profile and one set of features throughout, so that libtorch's bindings compile once.
CARGO_FLAGS := --release --workspace --locked
export REFERENCE_DIR ?= reference
DEVICE ?= auto
PYTHON_SOURCE := python bench scripts

.PHONY: build setup demo test reference lint learning load bench gpu-check

build: setup
	cargo build $(CARGO_FLAGS) --bins --examples

setup:
	@scripts/setup.sh

demo: build
	target/release/troupe train cartpole-memory --python .venv/bin/python \
		--run-dir "runs/demo-$$(date +%Y%m%d-%H%M%S)"

test: build
	@scripts/test-tools.sh
	cargo test $(CARGO_FLAGS)
	.venv/bin/pytest -q

reference: setup
	TROUPE_REFERENCE_DIR="$$(realpath -e -- "$$REFERENCE_DIR")" \
		cargo test $(CARGO_FLAGS) --test policy --test training reference::

lint:
	@scripts/setup.sh lint
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy $(PYTHON_SOURCE)

learning: build
	.venv/bin/python bench/learning.py $(ARGS)

load: setup
	cargo test $(CARGO_FLAGS) --test commands -- --ignored --nocapture --test-threads=1 $(ARGS)

bench: build
	.venv/bin/python bench/run.py $(ARGS)

gpu-check: build
	.venv/bin/python scripts/gpu_check/pack.py $(CARGO_FLAGS)
	TROUPE_TORCH="$$PWD/.venv/libtorch/torch" .venv/bin/python target/gpu-check/run $(DEVICE)
