import { Flag, type Frame } from "../../dist/sqlite/transport/frames.js";
import type { World } from "./world.js";

/** One thing that a caller asks for. It stores rows that carry its name, so the file tells what became of it. */
export interface Call {
  readonly name: number;
  readonly client: { readonly pid: number; readonly exactlyOnce: boolean };
  readonly kind: "write" | "transaction" | "turn";
  readonly madeAt: number;
  readonly deadline: number;
  readonly flags: number;
  /** How long each of its statements runs, and may run. */
  readonly statementMs: number;
  readonly statementTimeoutMs: number;
  readonly statements: [string, unknown[]][];
  /** The error that is its own fault, if it can have one. */
  readonly ownError?: RegExp;
  readonly claims?: number;
  /** How many rows it stores. */
  rows: number;
  aborted?: boolean;
  outcome?: "stored" | "not stored" | "unknown";
}

/** A frame, with the call behind it. The broker's own frames have none. */
export type Sent = Frame & { call?: Call };

function secondStatement(world: World, name: number) {
  const key = name >> 3;
  const claim = (how: string) => ({
    sql: `INSERT ${how} INTO claims VALUES (${key})`,
    ownError: /UNIQUE/,
    claims: key,
  });
  return world.pick<{ sql: string; ownError?: RegExp; claims?: number; rows?: number }>(
    { sql: `INSERT INTO log VALUES (${name})`, rows: 2 },
    claim(""),
    claim("OR FAIL"),
    claim("OR ROLLBACK"),
    { sql: "INSERT INTO orphans VALUES (1)", ownError: /FOREIGNKEY/ },
    { sql: "INSERT INTO nowhere VALUES (1)", ownError: /SQLITE_ERROR/ },
    { sql: `CREATE TABLE IF NOT EXISTS extra_${name % 3} (v)` },
  );
}

export function inventCall(world: World, name: number, client: Call["client"], kind: Call["kind"]): Call {
  const { sql, ...second } = (kind === "write" && world.chance(0.3) && secondStatement(world, name)) || {};
  const statementMs = world.chance(0.97) ? world.below(2) : world.pick(30, 75, 76, 80, 90, 100_000);
  const flags = world.chance(0.9) ? Flag.foreignKeys : 0;
  return {
    name,
    client,
    kind,
    madeAt: world.now,
    deadline: world.now + world.pick(Infinity, Infinity, 1000, 1 + world.below(100)),
    flags: kind === "turn" ? world.pick(0, Flag.blocking) : flags | Flag.allRows,
    statementMs,
    statementTimeoutMs: statementMs > 1000 || world.chance(0.7) ? 40 : 0,
    statements: [["INSERT INTO log VALUES (?) RETURNING rowid", [name]], ...(sql ? [[sql, []]] : [])],
    rows: kind === "transaction" ? 0 : 1,
    ...second,
  } as Call;
}
