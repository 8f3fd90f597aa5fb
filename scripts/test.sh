#!/usr/bin/env bash
# `npm test`: the tests of the Node package and of the Python package, and then what was skipped.
# Arguments go to Vitest, and leave the Python tests out.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

# Each line that a test adds to this file is the name of something that it lacks.
TEST_LACKS=$(mktemp) || exit
export TEST_LACKS
python_log=$TEST_LACKS.python
trap 'rm -f "$TEST_LACKS" "$python_log"' EXIT

# Both suites wait for much of their time, so they run together.
(($#)) || scripts/test-python.sh >"$python_log" 2>&1 &
status=0
npx --no -- vitest run "$@" || status=1
wait $! || status=1
(($#)) || cat "$python_log"

if [[ -s $TEST_LACKS ]]; then
  echo "Some tests were skipped, because these are missing:"
  sort -uf "$TEST_LACKS" | sed 's/^/  /'
  echo "To install them on Debian: sudo scripts/install-test-tools.sh"
fi
exit $status
