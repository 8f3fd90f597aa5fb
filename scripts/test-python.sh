#!/usr/bin/env bash
# Runs the tests of python/, after `npm run build`. With `lint`, runs ruff and mypy instead.
# The system's Python has the libraries, and runs everything. The oldest and the newest run the parts in which
# sqlite3 differs from version to version.
set -uo pipefail
cd "$(dirname "$0")/../python" || exit
tools=${FAIRGATE_TEST_TOOLS:-/opt/fairgate-tools}

# A missing tool is a failure in CI, and a notice anywhere else.
have() {
  [[ -x $1 ]] && return
  if [[ -n ${TEST_LACKS:-} && ${CI:-} != true ]]; then
    echo "$1" >>"$TEST_LACKS"
    return 1
  fi
  echo "$1 is not installed. To install it: sudo scripts/install-test-tools.sh" >&2
  [[ ${CI:-} == true ]] && exit 1
  return 1
}

if [[ ${1:-} == lint ]]; then
  bin=$tools/python313/bin
  have "$bin/ruff" || exit 1
  # Python elsewhere in the repository is held to the same rules, but for the sample projects that plan reads.
  mapfile -t files < <(git ls-files --cached --others --exclude-standard '../*.py' ':!../test/plan/cases')
  "$bin/ruff" check --config pyproject.toml "${files[@]}" &&
    "$bin/ruff" format --check --config pyproject.toml "${files[@]}" && "$bin/mypy"
  exit
fi

system=/usr/bin/python3
[[ -x $system ]] || system=$(command -v python3)
status=0
if have "${system:-python3}"; then "$system" tests/run.py 'test_*' 'system_*' & fi
first=${!:-}
for python in "$tools"/python{39,313}/bin/python3; do
  if have "$python"; then "$python" tests/run.py test_{turns,waiting,wal,loading,open,install,signals,displaced}.py || status=1; fi
done
[[ -z $first ]] || wait "$first" || status=1
exit $status
