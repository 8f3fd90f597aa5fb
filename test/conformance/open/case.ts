/** The form of a case. Cases are plain data, in JavaScript's spelling, and python.ts translates for Python. */

export interface Failure {
  /** "TypeError", or else the error's `code`. */
  code: string;
  outcome: string | RegExp;
  message?: RegExp;
}

type Call =
  | { run: unknown; params?: unknown }
  | { get: unknown; params?: unknown }
  | { all: unknown; params?: unknown }
  | { batch: unknown }
  | { exec: unknown }
  | { migrate: unknown }
  /** Its steps run on `tx`. With `throws`, its function then throws. */
  | { transaction: Step[]; throws?: true }
  | { open: string }
  | { close: string };

export type Step =
  | (Call & {
      /** The handle's name. Each case begins with "db". */
      on?: string;
      options?: object;
      /** A result's `changes`, `lastInsertRowid` and `rows` are compared only where they are given. */
      gives?: unknown;
      fails?: Failure;
      /** The case goes on once this many wait in the queue, and the call is checked when the rival commits. */
      waitsAs?: number;
    })
  /** The names in `jobs` by id, as another handle sees them. */
  | { stored: string[] }
  /** Another process takes the write lock, in the queue or outside it, or commits. */
  | { rival: "gated" | "outside" | "commits" };

/**
 * What only some columns have:
 * - "sqlite", "mysql": it is that database, or one of its family;
 * - "queue": its writes wait in the file's queue;
 * - "stops": it can stop a statement;
 * - "codes": its driver gives SQLite's extended codes, which Python does from 3.11;
 * - "scripts": `exec`, `migrate` and `transaction`, which Python lacks. A step that uses one implies it;
 * - "standard": RETURNING, deferred keys, infinity and a change of schema within a transaction, which MySQL lacks.
 *   cases/mysql.ts says the rest of those cases again.
 */
export type Feature = "sqlite" | "queue" | "stops" | "codes" | "scripts" | "mysql" | "standard";

/** Each begins with an empty `jobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)`. */
export interface Case {
  name: string;
  needs?: Feature[];
  /** Those of "db". */
  options?: object;
  steps: Step[];
}

export const insert = "INSERT INTO jobs (id, name) VALUES ($1, $2)";
export const add = (id: number, name: string) => ({ run: insert, params: [id, name] });

export const notStarted = (code: string, message?: RegExp) => ({ code, outcome: "not-started", message });
export const rolledBack = (code: string, message?: RegExp) => ({ code, outcome: "rolled-back", message });
export const unsupported = (message?: RegExp) => notStarted("FAIRGATE_UNSUPPORTED", message);

export const onSqlite = (cases: Case[]) =>
  cases.map((each): Case => ({ ...each, needs: ["sqlite", ...(each.needs ?? [])] }));
