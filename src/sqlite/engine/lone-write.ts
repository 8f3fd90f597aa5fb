/** One plain write with nobody to share its commit, as a group of one would run it, but with no frames and no JSON. */
import { FairgateError, type Outcome } from "../../core/errors.js";
import { statementTimedOut, toError, toFailure } from "../transport/failures.js";
import { maxFrameBytes } from "../transport/frames.js";
import type { WireResult, WireStatement } from "../transport/messages.js";
import { classify } from "../sql/classify.js";
import { Stopped } from "./report.js";
import { outcomeOfFailedCommit } from "./write-connection.js";
import type { Writer } from "./writer.js";

export interface LoneWrite {
  readonly statement: WireStatement;
  readonly flags: number;
  readonly runMs: number;
}

/** It may be past the limit of a request, which is the same in every mode. */
function isLarge([sql, params]: WireStatement): boolean {
  let length = sql.length;
  for (const value of Array.isArray(params) ? params : Object.values(params))
    length += typeof value === "string" ? value.length : Array.isArray(value) ? value[1].length : 0;
  return length > maxFrameBytes / 8;
}

/** Undefined if it left no trace, and has to run as an ordinary job. Throws the caller's error. */
export function commitLoneWrite(
  writer: Writer,
  { statement, flags, runMs }: LoneWrite,
): WireResult | undefined {
  const { connection } = writer;
  const sql = statement[0];
  let phase: "checking" | "running" | "committing" = "checking";
  try {
    const facts = classify(sql);
    if (facts.kind !== "write" || facts.readsCounters || isLarge(statement)) return undefined;
    connection.configure(flags);
    writer.begin();
    phase = "running";
    if (writer.plans.schemaReadsCounters) writer.forgetEarlierCalls();
    const result = connection.within(runMs, () => writer.runWrite(sql, facts, statement[1], flags));
    phase = "committing";
    connection.commit();
    return result;
  } catch (error) {
    connection.rollBack();
    if (phase === "checking" || (phase === "committing" && error instanceof FairgateError)) return undefined;
    if (error instanceof Stopped) throw toError(statementTimedOut(runMs, "rolled-back"));
    const outcome: Outcome = phase === "running" ? "rolled-back" : outcomeOfFailedCommit(error);
    throw toError(toFailure(error, outcome, connection.file));
  }
}
