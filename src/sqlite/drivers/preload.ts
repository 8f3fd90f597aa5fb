/**
 * Puts the drop-ins in the drivers' place. On Node 20, loader hooks miss `require` and cost a thread, and
 * `Module._load` is not told the name that `import` used. Every way to a CommonJS file ends in its `_compile`.
 */
import Module, { isBuiltin, syncBuiltinESMExports } from "node:module";
import type * as NodeSqlite from "node:sqlite";
import { warnDirect } from "../direct-mode.js";
import type { Driver } from "../driver.js";
import { watchAddons } from "./addons.js";
import { gateBetterSqlite3 } from "./better-sqlite3.js";
import { canTakeTurns, gateNodeSqlite } from "./node-sqlite.js";

const driverEntry = /[\\/]better-sqlite3[\\/]lib[\\/]index\.js$/;

interface Loading {
  exports: unknown;
  _compile: (this: Loading, source: string, file: string, ...rest: unknown[]) => unknown;
}

function replaceAddonDrivers(): void {
  const prototype = Module.prototype as unknown as Loading;
  const compile = prototype._compile;
  let replaced = false;
  watchAddons(() => replaced);
  prototype._compile = function (source, file, ...rest) {
    const result = compile.call(this, source, file, ...rest);
    if (driverEntry.test(file)) {
      this.exports = gateBetterSqlite3(this.exports as Driver);
      replaced = true;
    }
    return result;
  };
}

/** Some versions of Node warn that the module is experimental. Most programs here will never use it. */
function loadNodeSqlite(): { DatabaseSync: typeof NodeSqlite.DatabaseSync } {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is only put back
  const { emitWarning } = process;
  process.emitWarning = () => undefined;
  try {
    return process.getBuiltinModule("node:sqlite") as typeof NodeSqlite;
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** Nothing sees a built-in module being imported, so this one is changed beforehand. */
function replaceNodeSqlite(): void {
  const sqlite = loadNodeSqlite();
  if (canTakeTurns(sqlite.DatabaseSync)) sqlite.DatabaseSync = gateNodeSqlite(sqlite.DatabaseSync);
  else {
    sqlite.DatabaseSync = new Proxy(sqlite.DatabaseSync, {
      construct(Stock, args, target) {
        warnDirect("the files of node:sqlite", "Its drop-in needs Node 22.16 or later");
        return Reflect.construct(Stock, args, target) as object;
      },
    });
  }
  syncBuiltinESMExports();
}

export function replaceDrivers(): void {
  replaceAddonDrivers();
  if (isBuiltin("node:sqlite")) replaceNodeSqlite();
}
