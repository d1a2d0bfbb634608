# `make run ARGS="--interval 1s"` passes flags to `patchwatch up`.
ARGS ?=
BUILD_TOOLS := build-essential ca-certificates
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: run build test lint bench

run: build
	@scripts/install postgresql
	@echo 'To use the commands below: export PATH="$(abspath $(TARGET))/release:$$PATH"'
	@exec $(TARGET)/release/patchwatch up $(ARGS)

build:
	@scripts/install $(BUILD_TOOLS)
	cargo build --locked --release --workspace --bins

# The end-to-end tests run the two programs, so those are built first.
test:
	@scripts/install $(BUILD_TOOLS) postgresql redis-server sysstat openssl
	cargo build --locked --workspace --bins --tests
	cargo test --locked --workspace

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# `make bench ARGS=hold`; docs/benchmarks/collector.md lists the others.
bench: build
	@scripts/install postgresql prometheus
	$(TARGET)/release/patchwatch-bench $(ARGS)
