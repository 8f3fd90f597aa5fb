import type pg from "pg";
import { parse, toClientConfig } from "pg-connection-string";
import { codeOf, FairgateError } from "../core/errors.js";
import { type Address, isLocalHost } from "./address.js";
import { loadServerDriver } from "./driver.js";
import { cannotConnect, reasonOf, ServerFull, within } from "./failure.js";
import type { SqlSession } from "./session.js";

export interface PostgresSession extends SqlSession {
  readonly user: string;
  /** It goes to loopback or a Unix socket. */
  readonly local: boolean;
  /** pg's own, for work that the timeout must not bound. */
  readonly client: pg.Client;
  query<Row>(sql: string, timeoutMs?: number): Promise<Row[]>;
}

const sslModes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"];

/** Connects to PostgreSQL, or to a pooler or its console. `sslmode` means what it means to psql. */
export async function connectPostgres(
  address: Address,
  timeoutMs: number,
  name = "fairgate",
): Promise<PostgresSession> {
  const driver = loadServerDriver("pg", "PostgreSQL") as typeof pg;
  try {
    const [first, second] = attempts(address.url, name);
    return await connect(driver, address, first, timeoutMs).catch((error: unknown) => {
      if (!second || !/does not support SSL|no encryption/.test(reasonOf(address, error))) throw error;
      return connect(driver, address, second, timeoutMs);
    });
  } catch (error) {
    if (error instanceof FairgateError) throw error;
    const reason = reasonOf(address, error);
    // A pooler refuses with its general code, 08P01.
    const full = codeOf(error) === "53300" || reason.includes("max_client_conn");
    throw full ? new ServerFull(address, reason) : cannotConnect(address, withAdvice(reason));
  }
}

function attempts(url: string, name: string): [pg.ClientConfig, pg.ClientConfig?] {
  const mode = new URLSearchParams(/\?(.*)/s.exec(url)?.[1]).get("sslmode");
  if (mode !== null && !sslModes.includes(mode)) throw new Error(`sslmode must be ${sslModes.join(", ")}`);
  const useLibpqCompat = mode !== "no-verify" && !url.includes("uselibpqcompat=");
  const config = { ...toClientConfig(parse(url, { useLibpqCompat })), application_name: name };
  const plain = { ...config, ssl: false };
  if (mode === "allow") return [plain, { ...config, ssl: { rejectUnauthorized: false } }];
  return mode === "prefer" ? [config, plain] : [config];
}

function withAdvice(reason: string): string {
  if (/password must be a/.test(reason)) return "it asks for a password. Put it in the URL or in PGPASSWORD";
  if (/does not support SSL/.test(reason)) return "it does not offer TLS, which sslmode asks for";
  if (reason === "not allowed") return "a console lets in only its admin_users and stats_users";
  if (/no encryption/.test(reason)) return `${reason}. If it needs TLS, add ?sslmode=require`;
  if (/certificate/.test(reason)) return `TLS failed: ${reason}. Name its authority with sslrootcert=FILE`;
  return reason;
}

async function connect(
  driver: typeof pg,
  address: Address,
  config: pg.ClientConfig,
  timeoutMs: number,
): Promise<PostgresSession> {
  const client = new driver.Client(config);
  // The next query reports a lost connection.
  client.on("error", () => undefined);
  const abandon = (): void => void client.connection.stream.destroy();
  await within(address, timeoutMs, client.connect(), abandon).catch((error: unknown) => {
    abandon();
    throw error;
  });
  return {
    address,
    user: client.user ?? "",
    local: isLocalHost(client.host),
    client,
    async query<Row>(sql: string, limitMs = timeoutMs) {
      const results = [await within(address, limitMs, client.query(sql), abandon)].flat();
      return (results.at(-1)?.rows ?? []) as Row[];
    },
    close: () => within(address, timeoutMs, client.end(), abandon).catch(() => undefined),
  };
}

/**
 * Reads the catalog in a transaction that cannot write, and in which nobody's own function can stand in for a
 * built-in one. Neither setting outlives the query, so none leaks through a pooler.
 */
export function readCatalog<Row>(session: SqlSession, sql: string): Promise<Row[]> {
  return session.query(`SET TRANSACTION READ ONLY; SET LOCAL search_path = pg_catalog, pg_temp; ${sql}`);
}
