#!/bin/sh
# Compiles the BPF programs into the folder given, by default beside their sources.
# The objects are committed, so that building the agent needs no clang.
set -eu
out=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"
for program in syscalls latency; do
    "${CLANG:-clang-14}" -target bpfel -mcpu=v1 -O2 -Wall -Wextra -Werror -fno-ident \
        -c "$program.c" -o "$out/$program.o"
done
