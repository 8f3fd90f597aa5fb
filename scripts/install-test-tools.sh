#!/usr/bin/env bash
# Installs the servers, clients and linters that the tests use, on Debian. Run it as root.
# Debian's packages go to the system, and conda-forge's to $FAIRGATE_TEST_TOOLS (default /opt/fairgate-tools).
# With the argument `compiler`, it installs only what `npm install` needs.
# With `release`, it also installs zig, for `npm run prebuild:native`.
# With `slow`, it also installs what `npm run test:slow` needs: Go, Rust, Java, Optuna and MLflow.
set -euo pipefail
tools=${FAIRGATE_TEST_TOOLS:-/opt/fairgate-tools}

python=$(/usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null || echo 3.11)
compiler=(ccache g++ git make python3)
debian=(
  "${compiler[@]}" sqlite3 openssl procps
  libsqlite3-dev clang-format clang-tidy
  postgresql pgbouncer prometheus-pgbouncer-exporter mariadb-server
  chromium fonts-dejavu-core php-cli php-pgsql
  python3-psycopg python3-asyncpg python3-sqlalchemy python3-django python3-aiosqlite python3-gevent python3-diskcache
  python3-pip python3-setuptools python3-wheel python3-venv "libpython$python-testsuite"
  ruby ruby-sqlite3 ruby-activerecord php-sqlite3 libdbd-sqlite3-perl musl-tools libjemalloc2
)
[[ $(uname -m) == x86_64 ]] && debian+=(gcc-multilib)

declare -A conda=(
  [postgresql13]="postgresql=13" [postgresql18]="postgresql=18" [mongodb]="mongodb" [node24]="nodejs=24"
  [mysql9]="mysql-server=9 mysql-client=9"
  [python39]="python=3.9" [python310]="python=3.10" [python312]="python=3.12"
  [python313]="python=3.13 ruff mypy" [python314]="python=3.14"
)

if [[ ${1:-} == compiler ]]; then
  debian=("${compiler[@]}")
  conda=()
fi

[[ ${1:-} == release ]] && conda[zig]=zig

if [[ ${1:-} == slow ]]; then
  debian+=(golang-github-mattn-go-sqlite3-dev librust-rusqlite-dev pkg-config libxerial-sqlite-jdbc-java)
  command -v cargo >/dev/null || debian+=(cargo)
  command -v javac >/dev/null || debian+=(default-jdk-headless)
  conda[go]=go-nocgo
  conda[optuna-mlflow]="python=3.12 optuna mlflow"
fi

missing=()
for package in "${debian[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
if ((${#missing[@]})); then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

for name in "${!conda[@]}"; do
  [[ -e $tools/$name/.complete ]] && continue
  command -v micromamba >/dev/null || { echo "Install micromamba, for conda-forge's ${conda[$name]}." >&2 && exit 1; }
  read -ra packages <<<"${conda[$name]}"
  micromamba create --quiet --yes --prefix "$tools/$name" --override-channels --channel conda-forge "${packages[@]}"
  touch "$tools/$name/.complete"
done

# better-sqlite3 13 needs Node 22 or later, so it cannot be among the package's own dependencies.
if [[ ${1:-} != compiler && ! -e $tools/better-sqlite3-13/.complete ]]; then
  mkdir -p "$tools/better-sqlite3-13"
  (
    cd "$tools/better-sqlite3-13"
    PATH=$tools/node24/bin:$PATH
    echo '{ "private": true }' >package.json
    npm install --silent --ignore-scripts better-sqlite3@13
    node -e 'require("better-sqlite3")(":memory:").close()'
    touch .complete
  )
fi

if [[ ${1:-} != compiler && ! -e $tools/node-drivers/.complete ]]; then
  mkdir -p "$tools/node-drivers"
  (
    cd "$tools/node-drivers"
    echo '{ "private": true }' >package.json
    npm install --silent --ignore-scripts libsql@0.5 sqlite3@6 "@oven/bun-linux-$(uname -m | sed s/x86_64/x64/)@1"
    # Where its binary cannot be downloaded, sqlite3 compiles. With the optimizer on, that takes minutes.
    (cd node_modules/sqlite3 && CFLAGS=-O0 CXXFLAGS=-O0 JOBS=max npm run --silent install >build.log 2>&1) ||
      { cat node_modules/sqlite3/build.log >&2 && exit 1; }
    node -e 'require("libsql"), require("sqlite3")'
    touch .complete
  )
fi

# Debian's build of CPython's test suite leaves out test_sqlite3, so it is taken from the source package.
if [[ ${1:-} != compiler && ! -d /usr/lib/python$python/test/test_sqlite3 && ! -d $tools/cpython-tests/test_sqlite3 ]]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work"/{lists/partial,cache,sources} "$tools/cpython-tests"
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    [[ ! -e $list ]] || sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" >"$work/sources/${list##*/}"
  done
  apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$work/sources"
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work/cache")
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only --tar-only "python$python" >/dev/null)
  tar -xf "$work"/python*.orig.tar.?z -C "$tools/cpython-tests" --strip-components=3 --wildcards '*/Lib/test/test_sqlite3'
fi
