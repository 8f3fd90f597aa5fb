import type pg from "pg";
import { within } from "../../core/deadline.js";
import { withOutcome } from "../../core/errors.js";
import { transactionEnded } from "../../core/nesting.js";
import { graceMs } from "../../pool/connection.js";
import { type PostgresConnection, connectionOf } from "./connection.js";
import { commitFailure, endedByWork, notCommitted } from "./failures.js";

type Work<T> = (client: pg.ClientBase) => T | Promise<T>;

/** Runs `work` in a transaction on `client`, and releases it. */
export async function inTransaction<T>(client: pg.PoolClient & AsyncDisposable, work: Work<T>): Promise<T> {
  const connection = connectionOf(client);
  const release = client[Symbol.asyncDispose].bind(client);
  let atBegin = Infinity;
  const ended = (): boolean => connection.timesOutside > atBegin;
  try {
    let result: T;
    try {
      await client.query("BEGIN");
      atBegin = connection.timesOutside;
      result = await lend(client, connection, work);
      // Statements that were not awaited share the transaction's fate.
      await (connection.awaits === "reader" ? streamEnd(connection) : connection.settled());
      if (connection.lost) throw Object.assign(connection.lost, { outcome: "rolled-back" });
      if (connection.abortedBy) throw notCommitted(connection.abortedBy);
      if (!connection.quiet) throw new Error("The transaction's function left a cursor or a stream open.");
    } catch (error) {
      // ROLLBACK would wait for ever behind an open stream.
      if (connection.awaits === "reader") connection.close();
      await connection.settled();
      const failure = ended() ? endedByWork(error) : withOutcome(error, "rolled-back");
      await rollBack(client);
      throw failure;
    }
    if (ended()) {
      await rollBack(client);
      throw endedByWork(undefined);
    }
    try {
      await client.query("COMMIT");
    } catch (error) {
      await connection.settled();
      throw commitFailure(error, connection);
    }
    return result;
  } finally {
    await release();
  }
}

/** Where it fails, the connection is gone, and the transaction with it. */
async function rollBack(client: pg.ClientBase): Promise<void> {
  await client.query("ROLLBACK").catch(() => undefined);
}

/**
 * Gives `work` a view of the client that ends with it. When one branch of a `Promise.all` throws, the others run on,
 * and their statements would be stored after the ROLLBACK, or join the next borrower's transaction.
 */
async function lend<T>(client: pg.PoolClient, connection: PostgresConnection, work: Work<T>): Promise<T> {
  let open = true;
  const query = (...args: unknown[]): unknown =>
    open ? connection.client.query(...args) : connection.refuse(args, transactionEnded());
  const release = (): never => {
    throw new Error("transaction() releases its client itself.");
  };
  const own: Record<PropertyKey, unknown> = { query, release, [Symbol.asyncDispose]: release };
  const view = new Proxy(client, {
    get: (_, name): unknown => Reflect.get(Object.hasOwn(own, name) ? own : client, name),
    // A wrapper around `query` would otherwise land on the client, and call itself.
    set: (_, name, value) => Reflect.set(Object.hasOwn(own, name) ? own : client, name, value),
  });
  try {
    return await work(view);
  } finally {
    open = false;
  }
}

/** A stream tells its reader of its end a moment before the server is ready. One that was abandoned never ends. */
async function streamEnd(connection: PostgresConnection): Promise<void> {
  await within(connection.settled(), graceMs, () => undefined);
}
