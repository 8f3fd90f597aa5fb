import type { Migration } from "../../core/database.js";
import { createMigrationsTable } from "../../core/migrations.js";
import type { CallSettings } from "../../core/options.js";
import { printable } from "../../core/text.js";
import { type Runner, transactionSteps } from "../../pool/database/dialect.js";
import { command, scriptSteps } from "./steps.js";

/** A stricter default would take its snapshot before the lock, and miss what the last holder applied. */
const readCommitted = transactionSteps(command, "BEGIN ISOLATION LEVEL READ COMMITTED");
/** "fairgate" in ASCII. The lock ends with the transaction, so it works behind PgBouncer. */
const lock = command("SELECT pg_advisory_xact_lock(x'6661697267617465'::bigint)");

export function migrate(
  session: Runner,
  call: CallSettings,
  migrations: readonly Migration[],
): Promise<string[]> {
  return session.within(readCommitted, call, async () => {
    // All are recorded first, since a migration may change search_path.
    const record = command(
      "INSERT INTO fairgate_migrations (name, applied_at) SELECT unnest($1::text[]), $2 " +
        "ON CONFLICT DO NOTHING RETURNING name",
      [migrations.map(({ name }) => name), new Date().toISOString()],
    );
    const results = await session.send([lock, command(createMigrationsTable), record], call);
    const pending = new Set(results.at(-1)?.rows.map((row) => row.name));
    const applied = migrations.filter(({ name }) => pending.has(name));
    for (const { name, sql } of applied) {
      try {
        await session.send(scriptSteps(sql, true), call);
      } catch (error) {
        (error as Error).message += ` (in migration "${printable(name)}")`;
        throw error;
      }
    }
    return applied.map(({ name }) => name);
  });
}
