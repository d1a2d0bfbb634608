#!/bin/sh
# As root on Debian: checks the committed BPF objects against their sources, and runs the agent's
# tests that `make test` leaves out, since they need another database or the OpenTelemetry SDK. A test
# that cannot run fails.
set -eu
cd "$(dirname "$0")"
[ "$(id -u)" = 0 ] || { echo "agent/ci.sh: run it as root" >&2; exit 2; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

../scripts/install bpftool clang-14 mariadb-server postgresql redis-server sysstat util-linux

# Puts programs of conda-forge packages on PATH: from_conda "PACKAGE..." PROGRAM=NAME...
from_conda() {
    command -v micromamba >/dev/null ||
        { echo "agent/ci.sh: install micromamba to fetch $1, or put ${2#*=} on PATH" >&2; exit 2; }
    prefix=$scratch/packages/${2#*=}
    # shellcheck disable=SC2086
    micromamba create -q -y -p "$prefix" -c conda-forge $1
    shift
    for pair; do ln -s "$prefix/bin/${pair%=*}" "$scratch/${pair#*=}"; done
}
chmod 755 "$scratch"
PATH=$scratch:$PATH
command -v mongod >/dev/null || from_conda "mongodb pymongo" mongod=mongod python3=python3
command -v oracle-mysqld >/dev/null || from_conda mysql-server mysqld=oracle-mysqld
python3 -c 'import opentelemetry.sdk' 2>/dev/null || {
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore --target "$scratch/python" \
        opentelemetry-sdk opentelemetry-exporter-otlp-proto-http
    export PYTHONPATH="$scratch/python"
}

bpf/build.sh "$scratch"
for object in bpf/*.o; do
    cmp "$object" "$scratch/${object#bpf/}" ||
        { echo "agent/$object does not match its source; run agent/bpf/build.sh" >&2; exit 1; }
done

# One at a time, since the kernel's counters are the whole host's. `--workspace` reuses the build of
# `make test`, where `-p` would compile the dependencies again with fewer features.
CI=1 "${CARGO:-cargo}" test --locked --workspace --test agent -- --ignored --test-threads 1
