/** Making one connection to one host, and learning what is at its other end. */
import pg from "pg";
import { identitySql, mayBeRealPid, readIdentity, type TextRow } from "../backend-check.js";
import { type Role, roleFromRow, roleFromStatus, roleSql } from "../hosts.js";
import { PostgresConnection } from "./connection.js";
import { newDriver } from "./driver.js";
import { standInWire } from "./stand-in.js";

/** Node then probes every second, ten times. This is what finds a dead network under a connection that is owed nothing. */
function keepAliveDelayMs(deadPeerTimeoutMs: number): number {
  return deadPeerTimeoutMs > 0 ? Math.min(Math.max(deadPeerTimeoutMs * 0.4, 1000), 30_000) : 30_000;
}

/** It is not connected yet. */
export function newConnection(config: pg.PoolConfig, deadPeerTimeoutMs: number): PostgresConnection {
  const client = newDriver(config.Client ?? pg.Client, {
    keepAlive: true,
    keepAliveInitialDelayMillis: keepAliveDelayMs(deadPeerTimeoutMs),
    ...config,
    // pg.Pool hides the password from a spread.
    password: config.password,
    connectionTimeoutMillis: 0,
  });
  // pg's own timer would give up without telling the server.
  if (client.connectionParameters) client.connectionParameters.query_timeout = 0;
  return new PostgresConnection(client, client.connection ?? standInWire(client), config.stream);
}

/** The application's own parsers have no say in what the pool reads. */
const asText = { getTypeParser: () => String };

interface Result {
  readonly rows: readonly TextRow[];
}

/** Runs SQL of the pool's own, and gives the first row of its last statement. */
export function firstRow(connection: PostgresConnection, text: string): Promise<TextRow> {
  return new Promise((resolve, reject) => {
    const callback = (error: Error | null, results?: Result | Result[]): void => {
      if (error) reject(error);
      else resolve([results].flat().at(-1)?.rows[0] ?? []);
    };
    connection.send({ text, rowMode: "array", types: asText, callback }, text, 0);
  });
}

/** Notes which backend it has, so that a check can find it later. A pooler is not asked, since it may make us queue. */
export async function identify(connection: PostgresConnection): Promise<void> {
  const { client } = connection;
  if (!client.connection || client.replication || !mayBeRealPid(client.processID)) return;
  try {
    connection.identity = readIdentity(await firstRow(connection, identitySql), client.processID);
  } catch (error) {
    // Other servers speak the protocol, and lack these functions.
    await connection.settled();
    if (connection.lost) throw error;
  }
}

/** A pooler's greeting may be from before a failover, so it is asked. */
export async function roleOf(connection: PostgresConnection): Promise<Role> {
  const greeted = connection.identity && roleFromStatus(connection.reported);
  return greeted ?? roleFromRow(await firstRow(connection, roleSql));
}
