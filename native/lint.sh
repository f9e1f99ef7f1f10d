#!/usr/bin/env bash
# Runs clang-format and clang-tidy on the files given, or on all C and C++. Needs a build with --tests.
set -euo pipefail
cd "$(dirname "$0")/.."
files=("$@")
((${#files[@]})) || mapfile -t files < <(find native test -name '*.c' -o -name '*.cpp' -o -name '*.h')
clang-format --dry-run --Werror "${files[@]}"
# One file a process: clang-tidy 14 takes every va_list after the first file for uninitialised.
printf '%s\n' "${files[@]}" | { grep -v '\.h$' || true; } |
    xargs -r -P "$(nproc)" -n 1 clang-tidy --quiet -p build --header-filter="^$PWD/(native|test)/" \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
