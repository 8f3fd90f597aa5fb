/** Logging in to one host, and learning what is there. */
import type { Socket } from "node:net";
import type mysql from "mysql2";
import { now } from "../core/alarm.js";
import { FairgateError } from "../core/errors.js";
import { loadServerDriver } from "../servers/driver.js";
import { optionsOn } from "../servers/mysql-socket.js";
import type { MysqlHost, MysqlLogin } from "../servers/mysql-url.js";
import { type Flavor, flavorOf } from "../servers/mysql.js";

export interface Server {
  readonly flavor: Flavor;
  /** Its own name for itself. Behind a load balancer, one address leads to several. */
  readonly name: string;
  readonly readOnly: boolean;
  readonly sqlMode: string;
  readonly maxPacketBytes: number;
}

export interface Link {
  readonly socket: Socket;
  readonly client: mysql.Connection;
  readonly server: Server;
  /** The connection's id on the server, in digits. */
  readonly id: string;
  /** Whether `id` is the one of the greeting. A proxy greets with its own. */
  readonly isDirect: boolean;
  readonly openedAt: number;
}

type Driver = typeof mysql & { TypedParameter: { LONGLONG(value: number | bigint): unknown } };

let driver: Driver | undefined;

export function mysql2(): Driver {
  driver ??= loadServerDriver("mysql2", "MySQL") as Driver;
  if (Object.hasOwn(driver, "TypedParameter")) return driver;
  throw new FairgateError(
    "FAIRGATE_CONFIG",
    "open() needs mysql2 3.24 or later: earlier versions send an integer as a DOUBLE, which loses digits. " +
      "Run: npm install mysql2@3",
  );
}

/** Runs SQL of the pool's own, and gives its first row. */
export function firstRow(client: mysql.Connection, sql: string): Promise<string[] | undefined> {
  return new Promise((resolve, reject) => {
    client.query({ sql, rowsAsArray: true }, (error, rows: unknown[][] | object) => {
      if (error) reject(error);
      else resolve(Array.isArray(rows) ? (rows as unknown[][])[0]?.map(String) : undefined);
    });
  });
}

const factsSql =
  "SELECT VERSION(), CONCAT(@@hostname, ':', @@port), @@read_only, @@sql_mode, @@max_allowed_packet, CONNECTION_ID()";

/** Destroying `socket` makes it fail. */
export async function logIn(socket: Socket, login: MysqlLogin, host: MysqlHost): Promise<Link> {
  const client = mysql2().createConnection(await optionsOn(socket, login, host));
  await new Promise((resolve, reject) => client.once("connect", resolve).on("error", reject));
  const [version = "", name = "", readOnly = "", sqlMode = "", packet, id = ""] =
    (await firstRow(client, factsSql)) ?? [];
  const flavor = flavorOf(version);
  const server = {
    flavor,
    name,
    readOnly: !/^(0|OFF)$/.test(readOnly),
    sqlMode,
    maxPacketBytes: Number(packet),
  };
  // A greeting has room for 32 bits, and TiDB's ids may have 64.
  const isDirect = BigInt.asUintN(32, BigInt(id)) === BigInt(client.threadId);
  const known = isDirect || flavor === "tidb" ? id : String(client.threadId);
  return { socket, client, server, id: known, isDirect, openedAt: now() };
}

/** The earliest moment at which the server can have started, or NaN if it will not say. */
export async function startOf({ client }: Link): Promise<number> {
  const askedAt = now();
  const row = await firstRow(client, "SHOW GLOBAL STATUS LIKE 'Uptime'").catch(() => undefined);
  return askedAt - (Number(row?.[1]) + 1) * 1000;
}

export function timedOut(message: string): Error {
  return Object.assign(new Error(message), { code: "ETIMEDOUT" });
}
