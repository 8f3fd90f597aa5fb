import type { Plan, Write } from "./protocol.js";

/** A batch counts as one change, since it leaves one row to count. */
export interface Done {
  changes: number;
  /** The job that a claim took. */
  job?: number;
}

/** Makes one write. Gives undefined if `stopAt` passed while it was retrying, with nothing stored. */
export type Perform = (job: number, stopAt: number) => Promise<Done> | Done | undefined;

/** One contender's way to the database. */
export interface Connection {
  prepare(write: Write): Perform;
  /** Throws unless the connection is what it claims to be. */
  verify(): void;
  close(): unknown;
}

export type Connect = (plan: Plan) => Connection | Promise<Connection>;

export function claimed(row: unknown): Done {
  if (!row) throw new Error("No job was left to claim.");
  return { changes: 1, job: (row as { id: number }).id };
}
