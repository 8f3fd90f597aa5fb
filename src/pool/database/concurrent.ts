/** `concurrent` on a server: a transaction at its strictest isolation, run again when the server finds a conflict. */
import { pause } from "../../core/alarm.js";
import { backoffMs } from "../../core/backoff.js";
import type { ConcurrentTransaction } from "../../core/database.js";
import { transactionEnded } from "../../core/nesting.js";
import type { CallSettings } from "../../core/options.js";
import type { Step } from "./dialect.js";
import type { Session } from "./session.js";
import { PooledTransaction, transact } from "./transaction.js";

/** On one hot row an attempt loses more often than it wins, so the bound is generous. */
const maxAttempts = 50;
const longestPauseMs = 100;

type Work<T> = (tx: ConcurrentTransaction) => T | Promise<T>;

/** It keeps its connection between attempts, so that it neither loses its turn nor lets more rivals in. */
export async function runConcurrent<T>(session: Session, call: CallSettings, work: Work<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await attempt(session, call, work);
    } catch (error) {
      if (!session.conflicted || !session.holdsConnection || attempts === maxAttempts) throw error;
      session.conflicted = false;
      await pause(Math.random() * backoffMs(attempts, 1, longestPauseMs));
    }
  }
}

function attempt<T>(session: Session, call: CallSettings, work: Work<T>): Promise<T> {
  const writes: Step[] = [];
  let open = true;
  const run: Parameters<typeof transact<T>>[3] = async (level) => {
    const reads = new PooledTransaction(session, level, "read");
    try {
      return await work({
        get: reads.get.bind(reads),
        all: reads.all.bind(reads),
        defer(sql, params) {
          if (!open) throw transactionEnded();
          writes.push(session.dialect.stepOf(sql, params, 0, "transaction"));
        },
      });
    } finally {
      open = false;
    }
  };
  return transact(session, session.dialect.isolated, call, run, writes);
}
