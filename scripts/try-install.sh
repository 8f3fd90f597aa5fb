#!/usr/bin/env bash
# try-install.sh SPEC: installs the package in an empty folder, as a user would, and uses it there.
set -euo pipefail
readme=$(cd "$(dirname "$0")/.." && pwd)/README.md
app=$(mktemp -d)
trap 'rm -rf "$app"' EXIT
cd "$app"

echo '{ "private": true }' >package.json
npm install "$1"
PATH=$app/node_modules/.bin:$PATH

echo "-- the main job"
fairgate bench sqlite --processes 10 --writes 10

echo "-- the gate, and fairgate run"
cat >gated.cjs <<'JS'
const Database = require(process.argv[2]);
new Database("gated.db").exec("SELECT fairgate_gated(); CREATE TABLE IF NOT EXISTS t (v); INSERT INTO t VALUES (1)");
JS
node gated.cjs fairgate/better-sqlite3
# With no NODE_OPTIONS, only the preloaded library can reach the driver.
fairgate run --summary -- sh -ec 'node gated.cjs better-sqlite3
  NODE_OPTIONS= node -e "require(\"better-sqlite3\")(\"gated.db\").exec(\"DELETE FROM t\")"' 2>&1 | tee summary
grep -Eq '^  node gated.cjs +full +1 ' summary
[[ $(uname) != Linux ]] || grep -Eq '^  node +order +[1-9]' summary

echo "-- require()"
cat >required.cjs <<'JS'
const assert = require("node:assert/strict");
const { open } = require("fairgate");

open("required.db", { fallback: false }).then(async (db) => {
  await db.exec("CREATE TABLE notes (body TEXT)");
  assert.equal((await db.run("INSERT INTO notes VALUES (?)", ["kept"])).changes, 1);
  await db.close();
});
JS
node required.cjs
test "$(fairgate sql required.db 'SELECT body FROM notes')" = kept

echo "-- the README's first example"
awk '/^```js$/ { inside = 1; next } inside && /^```/ { exit } inside' "$readme" >example.mjs
test -s example.mjs
node example.mjs

for gate in *-gate; do fairgate stop "${gate%-gate}"; done
