/** `exec` and `migrate`: scripts that have the connection to themselves. */
import { checkText } from "../../core/calls.js";
import type { Migration } from "../../core/database.js";
import { messageOf, type Outcome } from "../../core/errors.js";
import { checkMigrations, createMigrationsTable } from "../../core/migrations.js";
import { printable } from "../../core/text.js";
import { bodyOf, Flag, type Frame, ReplyFlag } from "../transport/frames.js";
import { type Statement, statementsOf } from "../sql/classify.js";
import { refuseLasting, refuseRelativePath, sessionState, unsupported } from "../sql/refusals.js";
import { contentsOf } from "./receipts.js";
import { done, failed } from "./report.js";
import { outcomeOfFailedCommit } from "./write-connection.js";
import type { Writer } from "./writer.js";

/** Checks a whole script before any of it runs. */
function inspect(writer: Writer, script: string, inMigration: boolean): { leavesState: boolean } {
  checkText(script);
  let setting: Statement | undefined;
  let doesWork = false;
  for (const statement of statementsOf(script)) {
    const { kind, verb } = statement;
    if (inMigration && (kind === "control" || kind === "maintenance")) {
      throw unsupported(
        `${verb.toUpperCase()} cannot be in a migration, which already runs in a transaction.`,
      );
    }
    if (statement.parameters.length > 0)
      throw new TypeError("A script takes no parameters. Use run or batch.");
    if (writer.changesNothing(statement)) continue;
    refuseLasting(statement);
    refuseRelativePath(statement);
    if (kind === "session") setting ??= statement;
    else doesWork = true;
  }
  // Its author must expect it to last, and a later DROP TABLE that relied on it could cascade.
  if (setting && !doesWork && !inMigration) throw sessionState(setting);
  return { leavesState: setting !== undefined };
}

function runScript(writer: Writer, script: string): void {
  try {
    writer.watch(() => writer.connection.db.exec(script));
  } finally {
    writer.lostTrack();
  }
}

/** Throws if the script never started. */
export function exec(writer: Writer, request: Frame): Buffer {
  return writer.connection.inOneTurn(() => execInTurn(writer, request));
}

function execInTurn(writer: Writer, request: Frame): Buffer {
  const { connection } = writer;
  const script = bodyOf(request) as string;
  connection.configure(request.flags);
  const { leavesState } = inspect(writer, script, false);
  // Once it has begun, a script cannot go back to the queue, so it waits there until the lock is free.
  writer.begin();
  writer.forgetEarlierCalls(script);
  connection.commit();
  writer.needsReopen ||= leavesState;
  try {
    connection.waitingUpTo(request.wait, () => {
      runScript(writer, script);
    });
    if (connection.db.inTransaction)
      throw unsupported("The script left a transaction open, which was rolled back.");
    connection.checkInPlace();
    return done(request);
  } catch (error) {
    connection.rollBack();
    return failed(request, error, "unknown", connection.file);
  } finally {
    connection.forgetSettings();
  }
}

/** Throws if the migrations never started. */
export function migrate(writer: Writer, request: Frame): Buffer {
  const { connection } = writer;
  const { body, idempotencyKey } = contentsOf(request);
  const migrations = checkMigrations(body);
  // With foreign keys on, rebuilding a table would delete its children. Inside a transaction it is too late.
  connection.configure(request.flags & ~Flag.foreignKeys);
  writer.begin();
  const earlier = idempotencyKey && writer.receipts.find(idempotencyKey, request);
  if (earlier) {
    connection.commit();
    return earlier;
  }
  let outcomeOf: (error: unknown) => Outcome = () => "rolled-back";
  try {
    connection.db.exec(createMigrationsTable);
    writer.forgetEarlierCalls(migrations.map(({ sql }) => sql).join());
    const applied = migrations.filter((migration) => apply(writer, migration)).map(({ name }) => name);
    if (applied.length > 0 && request.flags & Flag.foreignKeys) checkForeignKeys(writer);
    const answer = done(request, JSON.stringify(applied));
    if (idempotencyKey) writer.receipts.keep(idempotencyKey, answer);
    outcomeOf = outcomeOfFailedCommit;
    connection.commit();
    return answer;
  } catch (error) {
    connection.rollBack();
    return failed(request, error, outcomeOf(error), connection.file, idempotencyKey && ReplyFlag.receipt);
  }
}

/** False if it was applied before. */
function apply(writer: Writer, { name, sql }: Migration): boolean {
  const { connection } = writer;
  if (connection.command("SELECT 1 FROM fairgate_migrations WHERE name = ?").get(name)) return false;
  try {
    if (inspect(writer, sql, true).leavesState) writer.needsReopen = true;
    runScript(writer, sql);
  } catch (error) {
    if (error instanceof Error) error.message = `${messageOf(error)} (in migration "${printable(name)}")`;
    throw error;
  }
  connection
    .command("INSERT INTO fairgate_migrations (name, applied_at) VALUES (?, ?)")
    .run(name, new Date().toISOString());
  writer.lostTrack();
  return true;
}

function checkForeignKeys(writer: Writer): void {
  const check = writer.connection.db.prepare("PRAGMA foreign_key_check");
  const orphan = writer.watch(() => check.get()) as { table: string; parent: string } | undefined;
  if (!orphan) return;
  throw Object.assign(
    new Error(
      `FOREIGN KEY constraint failed: after the migrations, a row of ${printable(orphan.table)} has no parent in ` +
        `${printable(orphan.parent)}. PRAGMA foreign_key_check lists such rows.`,
    ),
    { code: "SQLITE_CONSTRAINT_FOREIGNKEY" },
  );
}
