import { userInfo } from "node:os";
import type pg from "pg";
import { codeOf, FairgateError } from "../core/errors.js";
import { type Host, passesOf } from "../postgres/hosts.js";
import { securityOf } from "../postgres/url/security.js";
import { passwordOf, readUrl, type Url } from "../postgres/url/url.js";
import { firstSuiting } from "../postgres/wire/choose-host.js";
import { Credentials } from "../postgres/wire/credentials.js";
import { dial } from "../postgres/wire/dial.js";
import type { Link } from "../postgres/wire/link.js";
import { logIn, roleOf } from "../postgres/wire/log-in.js";
import { ProtocolError } from "../postgres/wire/protocol-error.js";
import { type Address, isLocalHost } from "./address.js";
import { loadServerDriver } from "./driver.js";
import { cannotConnect, reasonOf, ServerFull, answerWithin } from "./failure.js";
import { LoggedInStream } from "./postgres-stream.js";
import type { SqlSession } from "./session.js";

export interface PostgresSession extends SqlSession {
  readonly user: string;
  /** It goes to loopback or a Unix socket. */
  readonly local: boolean;
  /** pg's own, for work that the timeout must not bound. */
  readonly client: pg.Client;
  /** The socket beneath `client`. */
  readonly link: Link;
  query<Row>(sql: string, timeoutMs?: number): Promise<Row[]>;
}

/** A statement may take hours, so only a dead peer ends the wait for it. */
const keepAliveSeconds = 10;
const warned = new Set<string>();

/** Connects to PostgreSQL, or to a pooler or its console. The URL means what it means to psql. `name` overrules its application_name. */
export async function connectPostgres(
  address: Address,
  timeoutMs: number,
  name?: string,
): Promise<PostgresSession> {
  const driver = loadServerDriver("pg", "PostgreSQL") as typeof pg;
  const url = readUrl(address.url, address.isPrivate ? {} : process.env);
  const stop = new AbortController();
  try {
    const opened = await answerWithin(address, timeoutMs, open(url, timeoutMs, name, stop.signal), () => {
      stop.abort();
    });
    return await adopt(driver, address, opened, timeoutMs);
  } catch (error) {
    if (error instanceof FairgateError) throw error;
    const reason = reasonOf(address, error);
    // A pooler refuses with its general code, 08P01.
    const full = codeOf(error) === "53300" || reason.includes("max_client_conn");
    throw full ? new ServerFull(address, reason) : cannotConnect(address, withAdvice(reason));
  } finally {
    for (const warning of url.warnings.filter((each) => !warned.has(each))) {
      warned.add(warning);
      process.stderr.write(`fairgate: warning: ${warning}\n`);
    }
  }
}

function open(url: Url, timeoutMs: number, name: string | undefined, signal: AbortSignal) {
  const { user = userInfo().username, dbname: database = user } = url.parameters;
  const { startup, keepAlive, target = "any" } = url;
  const security = securityOf(url);
  // pg reads no other encoding and no other style of date.
  const parameters = {
    ...startup,
    database,
    application_name: name ?? startup.application_name ?? "fairgate",
    client_encoding: "UTF8",
    datestyle: undefined,
  };
  const hosts = url.hosts.map((host) => ({ ...host, order: url.balance === "random" ? Math.random() : 0 }));
  // A host that is silent must leave time for the next.
  const limitMs =
    (url.connectSeconds ?? 0) * 1000 || (hosts.length > 1 ? timeoutMs / hosts.length : timeoutMs * 2);
  const visit = (host: Host) =>
    dial(
      { ...host, security },
      limitMs,
      async (conversation) => {
        const credentials = new Credentials(user, { password: passwordOf(url, host, database, user) });
        const greeting = await logIn(conversation, credentials, parameters, security);
        const role =
          target === "any" ? { standby: false, readOnly: false } : await roleOf(conversation, greeting);
        const { link } = conversation;
        link.socket.setKeepAlive(keepAlive.on, (keepAlive.idleSeconds || keepAliveSeconds) * 1000);
        return { link, greeting, role, user, database, host: host.host };
      },
      signal,
    );
  const isUnreachable = (error: unknown) => !(error instanceof ProtocolError) || error.code === "57P03";
  return firstSuiting(
    hosts.sort((a, b) => a.order - b.order),
    passesOf(target),
    visit,
    isUnreachable,
  );
}

function withAdvice(reason: string): string {
  if (reason.includes("has no password")) return "it asks for a password. Put it in the URL or in PGPASSWORD";
  if (reason.includes("does not offer TLS"))
    return "it does not offer TLS, which the URL or a PG variable asks for";
  if (reason === "not allowed") return "a console lets in only its admin_users and stats_users";
  if (/no encryption/.test(reason)) return `${reason}. If it needs TLS, add ?sslmode=require`;
  if (/certificate/.test(reason)) return `TLS failed: ${reason}. Name its authority with sslrootcert=FILE`;
  return reason;
}

async function adopt(
  driver: typeof pg,
  address: Address,
  { link, greeting, user, database, host }: Awaited<ReturnType<typeof open>>,
  timeoutMs: number,
): Promise<PostgresSession> {
  const stream = () => new LoggedInStream(link, greeting);
  // pg would take these two from the environment.
  const plain = { ssl: false, sslnegotiation: "postgres" } as const;
  const client = new driver.Client({ stream, user, database, host, ...plain });
  // The next query reports a lost connection.
  client.on("error", () => undefined);
  const abandon = (): void => void client.connection.stream.destroy();
  await answerWithin(address, timeoutMs, client.connect(), abandon).catch((error: unknown) => {
    abandon();
    throw error;
  });
  return {
    address,
    user,
    local: isLocalHost(host),
    client,
    link,
    async query<Row>(sql: string, limitMs = timeoutMs) {
      const results = [await answerWithin(address, limitMs, client.query(sql), abandon)].flat();
      return (results.at(-1)?.rows ?? []) as Row[];
    },
    close: () => answerWithin(address, timeoutMs, client.end(), abandon).catch(() => undefined),
  };
}

/**
 * Reads the catalog in a transaction that cannot write, and in which nobody's own function can stand in for a
 * built-in one. Neither setting outlives the query, so none leaks through a pooler.
 */
export function readCatalog<Row>(session: SqlSession, sql: string): Promise<Row[]> {
  return session.query(`SET TRANSACTION READ ONLY; SET LOCAL search_path = pg_catalog, pg_temp; ${sql}`);
}
