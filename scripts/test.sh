#!/usr/bin/env bash
# `npm test`: the tests of the Node package and of the Python package, and then what was skipped.
# Arguments go to Vitest, and leave the Python tests out.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

# Each line that a test adds to this file is the name of something that it lacks.
TEST_LACKS=$(mktemp) || exit
export TEST_LACKS
trap 'rm -f "$TEST_LACKS"' EXIT

status=0
npx --no -- vitest run "$@" || status=1
(($#)) || scripts/test-python.sh || status=1

if [[ -s $TEST_LACKS ]]; then
  echo "Some tests were skipped, because these are missing:"
  sort -uf "$TEST_LACKS" | sed 's/^/  /'
  echo "To install them on Debian: sudo scripts/install-test-tools.sh"
fi
exit $status
