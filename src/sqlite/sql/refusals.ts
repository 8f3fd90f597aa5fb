/** What may not run on a connection that callers share, and what to do in its place. */
import { isAbsolute } from "node:path";
import { FairgateError } from "../../core/errors.js";
import type { WireParams } from "../transport/messages.js";
import type { Statement } from "./classify.js";

/** Where a statement stands: alone in a call, in a batch of several, or in a transaction. */
export type Place = "alone" | "batch" | "transaction";

export function unsupported(message: string): FairgateError {
  return new FairgateError("FAIRGATE_UNSUPPORTED", message);
}

const elsewhere = "For a connection of your own, use the drop-in fairgate/better-sqlite3.";
const optionFor = new Map([
  ["foreign_keys", "foreignKeys"],
  ["synchronous", "synchronous"],
  ["busy_timeout", "acquireTimeoutMs"],
]);

export function sessionState({ pragma, verb }: Statement): FairgateError {
  const option = optionFor.get(pragma?.name ?? "");
  const what = pragma ? "This PRAGMA" : verb === "create" ? "A TEMP object" : verb.toUpperCase();
  const advice = option
    ? `Pass the option ${option} to open().`
    : "Put it in one exec() script with the statements that need it.";
  return unsupported(
    `${what} would outlive the call, on a connection that all writers share. ${advice} ${elsewhere}`,
  );
}

/** These reach past the connection, to the file's mode or the whole process, so reopening would not undo them. */
const neverSet = new Set(["journal_mode", "hard_heap_limit", "soft_heap_limit", "temp_store_directory"]);

export function refuseLasting({ kind, pragma }: Statement): void {
  if (kind === "session" && pragma && neverSet.has(pragma.name)) {
    throw unsupported(`PRAGMA ${pragma.name} cannot be changed through open(). ${elsewhere}`);
  }
}

function valueOf(parameter: string, params: WireParams): unknown {
  const name = parameter.slice(1);
  return Array.isArray(params) ? params[(Number(name) || 1) - 1] : (params[name] ?? params[parameter]);
}

/** The broker's working directory is not the caller's, so a relative path would name some other file. */
export function refuseRelativePath({ path, verb }: Statement, params: WireParams = []): void {
  if (!path) return;
  const name = path.kind === "parameter" ? valueOf(path.text, params) : path.kind === "quoted" && path.text;
  if (typeof name === "string" && (isAbsolute(name) || name === "" || name === ":memory:")) return;
  throw unsupported(
    `${verb === "vacuum" ? "VACUUM INTO" : "ATTACH"} needs an absolute path, since the broker has a working ` +
      "directory of its own. Write the path out, as path.resolve(name) gives it.",
  );
}

export function refuseMisplaced(statement: Statement, place: Place): void {
  const { kind, verb, pragma, readsCounters } = statement;
  if (kind === "control") {
    throw unsupported(
      `${verb.toUpperCase()} cannot be run as a statement. Use db.transaction(async (tx) => …), ` +
        "and tx.transaction for a savepoint.",
    );
  }
  if (kind === "maintenance" && place !== "alone") {
    throw unsupported("VACUUM and checkpoints cannot run in a batch or a transaction. Use db.exec.");
  }
  if (kind === "session") {
    refuseLasting(statement);
    const endsWithTransaction = pragma?.name === "defer_foreign_keys" && place !== "alone";
    if (!endsWithTransaction && !(verb === "create" && place === "transaction"))
      throw sessionState(statement);
  }
  if (readsCounters === "total_changes" || (readsCounters && place === "alone")) {
    throw unsupported(
      `${readsCounters}() would not describe your own earlier calls. Use the result of run() or RETURNING. ` +
        "last_insert_rowid() and changes() work within one batch or transaction.",
    );
  }
}
