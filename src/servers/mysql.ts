import type mysql from "mysql2/promise";
import { codeOf, FairgateError, mysqlFullCodes } from "../core/errors.js";
import type { Address } from "./address.js";
import { loadServerDriver } from "./driver.js";
import { cannotConnect, reasonOf, ServerFull, answerWithin } from "./failure.js";
import { optionsOn, socketTo } from "./mysql-socket.js";
import { type MysqlHost, type MysqlLogin, mysqlLogin } from "./mysql-url.js";
import type { SqlSession } from "./session.js";

export type Flavor = "mysql" | "mariadb" | "tidb";

export interface MysqlSession extends SqlSession {
  readonly flavor: Flavor;
  readonly version: string;
  /** mysql2's own, for work that the timeout must not bound. */
  readonly connection: mysql.Connection;
}

export function flavorOf(version: string): Flavor {
  return /tidb/i.test(version) ? "tidb" : /mariadb/i.test(version) ? "mariadb" : "mysql";
}

/** Logs in to MySQL, MariaDB or TiDB as the mysql client would, at the first of the URL's hosts that lets it in. */
export async function connectMysql(
  address: Address,
  timeoutMs: number,
  extra: mysql.ConnectionOptions = {},
): Promise<MysqlSession> {
  const given = mysqlLogin(address);
  // TiDB's connection ids pass 2^53, and a rounded one would name somebody else's connection.
  const login = { ...given, options: { ...given.options, supportBigNumbers: true, ...extra } };
  let failure: unknown;
  for (const host of login.hosts) {
    try {
      return await connectTo(host, login, address, timeoutMs);
    } catch (error) {
      failure = error;
    }
  }
  if (failure instanceof FairgateError) throw failure;
  const reason = reasonOf(address, failure);
  if (mysqlFullCodes.includes(codeOf(failure))) throw new ServerFull(address, reason);
  throw cannotConnect(address, withAdvice(codeOf(failure), reason));
}

export function withAdvice(code: string, reason: string): string {
  if (code === "HANDSHAKE_SSL_ERROR") return `TLS failed: ${reason}. Name its authority with ssl-ca=FILE`;
  if (code === "HANDSHAKE_NO_SSL_SUPPORT") return `${reason}: it offers no TLS, which the URL asks for`;
  if (!reason.includes("RSA public key")) return reason;
  return "without TLS, this login needs the server's key. Add server-public-key-path=FILE, or get-server-public-key=true";
}

async function connectTo(
  host: MysqlHost,
  login: MysqlLogin,
  address: Address,
  timeoutMs: number,
): Promise<MysqlSession> {
  const driver = loadServerDriver("mysql2/promise", "MySQL") as typeof mysql;
  const socket = socketTo(host);
  const abandon = (): void => void socket.destroy();
  try {
    const connecting = optionsOn(socket, login, host).then((options) => driver.createConnection(options));
    const connection = await answerWithin(address, timeoutMs, connecting, abandon);
    // The next query reports a lost connection.
    connection.on("error", () => undefined);
    const query = async <Row>(sql: string) =>
      (await answerWithin(address, timeoutMs, connection.query(sql), abandon))[0] as Row[];
    const version = (await query<{ version: string }>("SELECT VERSION() AS version"))[0]?.version ?? "";
    const close = () => answerWithin(address, timeoutMs, connection.end(), abandon).catch(abandon);
    return { address, flavor: flavorOf(version), version, connection, query, close };
  } catch (error) {
    abandon();
    throw error;
  }
}

/** Server variables or status counters by lower-case name. Those that the server lacks are absent. */
export async function showGlobal(
  session: SqlSession,
  what: "VARIABLES" | "STATUS",
  names: readonly string[],
): Promise<Map<string, string>> {
  const rows = await session.query<{ Variable_name: string; Value: string }>(
    `SHOW GLOBAL ${what} WHERE Variable_name IN (${names.map((name) => `'${name}'`).join(", ")})`,
  );
  return new Map(rows.map((row) => [row.Variable_name.toLowerCase(), row.Value]));
}
