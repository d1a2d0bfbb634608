# `make run ARGS="--interval 1s"` passes flags to `patchwatch up`.
ARGS ?=
BUILD_TOOLS := build-essential ca-certificates
TARGET := $(or $(CARGO_TARGET_DIR),target)

TEST_TOOLS := postgresql redis-server sysstat sysbench openssl chromium chromium-driver prometheus \
	prometheus-alertmanager victoria-metrics ansible-core pgbouncer
LAB_TOOLS := postgresql redis-server qemu-system-x86 busybox-static cpio e2fsprogs xz-utils

.PHONY: run build test test-play lint bench lab lab-short package

run: build
	@scripts/install postgresql
	@echo 'To use the commands below: export PATH="$(abspath $(TARGET))/release:$$PATH"'
	@exec $(TARGET)/release/patchwatch up --demo $(ARGS)

build:
	@scripts/install $(BUILD_TOOLS)
	cargo build --locked --release --workspace --bins

# The end-to-end tests run the two programs, so those are built first.
test:
	@scripts/install $(BUILD_TOOLS) $(TEST_TOOLS)
	cargo build --locked --workspace --bins --tests
	cargo test --locked --workspace

# The shipped play on real Patroni clusters. It needs root.
test-play:
	@scripts/install $(BUILD_TOOLS) postgresql ansible-core patroni etcd-server python3-etcd curl
	cargo build --locked --workspace --bins --tests
	cargo test --locked --workspace --test patroni -- --ignored --nocapture

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# `make bench ARGS=hold`; docs/benchmarks/collector.md lists the others.
bench: build
	@scripts/install postgresql prometheus
	$(TARGET)/release/patchwatch-bench $(ARGS)

# A real rollout on emulated guests. It needs a quiet machine; see docs/benchmarks/lab.md.
lab: build
	@scripts/install $(LAB_TOOLS)
	$(TARGET)/release/patchwatch-lab --images $(TARGET)/lab $(ARGS)

# Those of its checks that hold on a busy machine too, on the programs that `make test` builds.
lab-short:
	@scripts/install $(BUILD_TOOLS) $(LAB_TOOLS)
	cargo build --locked --workspace --bins --tests
	$(TARGET)/debug/patchwatch-lab --images $(TARGET)/lab --short

# Two .debs and the static agent, in target/dist. `make package ARGS=--arm64` makes the agent's for arm64.
package:
	scripts/package $(ARGS)
