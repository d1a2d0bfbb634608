#!/bin/sh
# As root on Debian: checks the committed BPF objects against their sources, and runs all of the
# agent's tests, with those that need root, MariaDB or MongoDB. A test that cannot run fails.
set -eu
cd "$(dirname "$0")"
[ "$(id -u)" = 0 ] || { echo "agent/ci.sh: run it as root" >&2; exit 2; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

../scripts/install bpftool clang-14 mariadb-server postgresql redis-server sysstat util-linux

if ! command -v mongod >/dev/null; then
    command -v micromamba >/dev/null ||
        { echo "agent/ci.sh: put mongod and a python3 with pymongo on PATH, or micromamba to fetch them" >&2; exit 2; }
    echo "fetching MongoDB from conda-forge"
    chmod 755 "$scratch"
    micromamba create -q -y -p "$scratch/mongodb" -c conda-forge mongodb pymongo
    ln -s "$scratch/mongodb/bin/mongod" "$scratch/mongodb/bin/python3" "$scratch"
    PATH=$scratch:$PATH
fi

bpf/build.sh "$scratch"
for object in bpf/*.o; do
    cmp "$object" "$scratch/${object#bpf/}" ||
        { echo "agent/$object does not match its source; run agent/bpf/build.sh" >&2; exit 1; }
done

# One at a time, since the kernel's counters are the whole host's. `--workspace` reuses the build of
# `make test`, where `-p` would compile the dependencies again with fewer features.
CI=1 "${CARGO:-cargo}" test --locked --workspace --test agent -- --include-ignored --test-threads 1
