#!/usr/bin/env bash
# lint-c.sh [FILE...]: checks the format of the repository's C, tests and benchmarks too, and runs clang-tidy on it.
# With `--fix` first, it only formats.
set -euo pipefail
cd "$(dirname "$0")/.."

mode=(--dry-run --Werror)
[[ ${1:-} == --fix ]] && mode=(-i) && shift
files=("$@")
(($#)) || mapfile -t files < <(git ls-files --cached --others --exclude-standard '*.c' '*.h')

clang-format --style=file:native/.clang-format "${mode[@]}" "${files[@]}"
[[ ${mode[0]} == -i ]] && exit

tidy() {
  local flags=(-std=gnu11 -D_GNU_SOURCE= -D_FILE_OFFSET_BITS=64 -Wall -Wextra -Wshadow -fno-caret-diagnostics)
  [[ $1 == test/native/simulator/* ]] && flags+=(-include test/native/simulator/hooks.h)
  clang-tidy --quiet "$1" -- "${flags[@]}" -isystem "$node_headers"
}
node_headers=$(dirname "$(node -p process.execPath)")/../include/node
export -f tidy
export node_headers
printf '%s\0' "${files[@]}" | grep -z '\.c$' | xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy "$1"' tidy
