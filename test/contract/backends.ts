/**
 * What the `Database` contract says in JavaScript alone: promises, signals and functions. The SQL is valid on SQLite and
 * PostgreSQL alike. Whatever can be said as data is in test/conformance/open.
 */
import { beforeAll, beforeEach, describe, onTestFinished } from "vitest";
import type { Database, OpenOptions } from "../../dist/index.js";
import { javaScriptColumns, type Store } from "../conformance/open/columns.js";

export { insert } from "../conformance/open/case.js";

interface Suite {
  /** The back end's code for one of SQLite's. */
  codeFor(code: string): string;
  /** A new handle, closed when the test ends. */
  handle(options?: OpenOptions): Promise<Database>;
  names: Store["names"];
}

/** Declares tests once for each back end. They share a database, and each starts with an empty `jobs`. */
export function onEveryBackend(declare: (suite: Suite) => void) {
  describe.each(javaScriptColumns())("$name", (column) => {
    let store: Store;
    beforeAll(async () => {
      store = await column.create();
      // It keeps the broker's connection open between tests.
      const idle = await store.open();
      return () => idle.close().then(() => store.destroy());
    });
    beforeEach(() => store.reset());
    declare({
      codeFor: (code) => column.codes[code] ?? code,
      async handle(options) {
        const db = await store.open(options);
        onTestFinished(() => db.close());
        return db;
      },
      names: () => store.names(),
    });
  });
}
