/**
 * Loads the extension into drivers that have no drop-in in their place: libsql, and better-sqlite3 inside a bundle.
 * Their SQLite exports nothing that the preloaded library could use, but no bundler can hide an addon being loaded.
 */
import { gateIsOff } from "../direct-mode.js";
import { loadExtension, Option } from "../native.js";
import { isCovered } from "./covered.js";
import { defaultTimeoutMs, optionsOf, type Settings, settingsFrom } from "./settings.js";

interface Libsql {
  databaseOpen: (this: unknown, ...args: unknown[]) => unknown;
  /** It aborts the process if it is given an entry point too. */
  databaseLoadExtension: (this: unknown, path: string) => void;
}

interface BetterSqlite3 {
  Database: new (...args: unknown[]) => { loadExtension(path: string, entryPoint: string): void };
}

/** Nothing if the file is to be left alone. So it is after a bad variable, since the program asked for none of this. */
function settingsFor(file: unknown): Settings | undefined {
  if (typeof file !== "string" || /^$|^:memory:|^(?!file:)\w+:\/\//.test(file)) return undefined;
  try {
    return gateIsOff() || !isCovered(file) ? undefined : settingsFrom(undefined);
  } catch {
    return undefined;
  }
}

function gateLibsql(addon: Libsql): void {
  const timeoutAt = 4;
  const { databaseOpen, databaseLoadExtension } = addon;
  addon.databaseOpen = function (...args) {
    const [file, , , encryptionKey, own] = args;
    const settings = typeof own === "number" && !encryptionKey ? settingsFor(file) : undefined;
    if (!settings) return databaseOpen.apply(this, args);
    // The driver passes 0 for a program that sets no timeout.
    const timeoutMs = (args[timeoutAt] = settings.forcedTimeoutMs ?? (Number(own) || defaultTimeoutMs));
    const db = databaseOpen.apply(this, args);
    // `libsql/promise` moves a transaction between threads. A program that would have waited for that still does.
    const options = optionsOf(settings) | (own ? Option.movable : 0);
    const load = (path: string): void => {
      databaseLoadExtension.call(db, path);
    };
    loadExtension(load, timeoutMs, options);
    return db;
  };
}

function gateBundled(addon: BetterSqlite3, hasDropIn: () => boolean): void {
  const timeoutAt = 5;
  addon.Database = new Proxy(addon.Database, {
    construct(Stock, args: unknown[]) {
      const settings = hasDropIn() || typeof args[timeoutAt] !== "number" ? undefined : settingsFor(args[0]);
      if (!settings) return new Stock(...args);
      const timeoutMs = (args[timeoutAt] = settings.forcedTimeoutMs ?? Number(args[timeoutAt]));
      const db = new Stock(...args);
      const load = (path: string): void => {
        db.loadExtension(path, "sqlite3_fairgate_init");
      };
      loadExtension(load, timeoutMs, optionsOf(settings));
      return db;
    },
  });
}

/** Addons are known by their exports, since bundlers rename files. A drop-in loads the extension by itself. */
export function watchAddons(hasDropIn: () => boolean): void {
  const dlopen = process.dlopen.bind(process);
  process.dlopen = (...args) => {
    dlopen(...args);
    const addon = (args[0] as { exports?: unknown }).exports;
    if (typeof addon !== "object" || addon === null) return;
    const has = (...names: string[]): boolean => names.every((name) => name in addon);
    if (has("databaseOpen", "databaseLoadExtension")) gateLibsql(addon as Libsql);
    if (has("Database", "StatementIterator", "Backup")) gateBundled(addon as BetterSqlite3, hasDropIn);
  };
}
