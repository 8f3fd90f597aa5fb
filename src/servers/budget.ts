/** How many connections a live server really gives to applications. */
import { invariant } from "../core/errors.js";
import type { Address } from "./address.js";
import { cannotRead } from "./failure.js";
import type { MongoSession } from "./mongodb.js";
import { type MysqlSession, showGlobal } from "./mysql.js";
import { readCatalog } from "./postgres.js";
import type { SqlSession } from "./session.js";

export interface Limit {
  /** `Infinity` where there is no limit. */
  readonly connections: number;
  /** The settings behind it, such as "max_connections 100 less 3 reserved". */
  readonly basis: string;
}

export interface Budget {
  readonly kind: "postgres" | "mysql" | "mariadb" | "tidb" | "mongodb";
  /** For all applications together. In TiDB it is for each server of the cluster. */
  readonly server: Limit;
  /** For the URL's own user and database: the server's limit, or one of theirs that is lower. */
  readonly login: Limit;
}

/** Reads from a session and closes it. What the server refuses becomes a one-line `FAIRGATE_CONFIG` error. */
export async function readOnce<Session extends { address: Address; close(): Promise<void> }, Result>(
  session: Session,
  read: (session: Session) => Promise<Result>,
): Promise<Result> {
  try {
    return await read(session);
  } catch (error) {
    throw cannotRead(session.address, error);
  } finally {
    await session.close();
  }
}

function lowest(server: Limit, ...others: (Limit | false)[]): Limit {
  return others.reduce<Limit>(
    (low, next) => (next && next.connections < low.connections ? next : low),
    server,
  );
}

export async function postgresBudget(session: SqlSession): Promise<Budget> {
  const [row] = await readCatalog<{ max: number; reserved: number; role: number; database: number }>(
    session,
    `SELECT current_setting('max_connections')::int AS max,
       current_setting('superuser_reserved_connections')::int
         + coalesce(current_setting('reserved_connections', true)::int, 0)
         + coalesce(current_setting('rds.rds_superuser_reserved_connections', true)::int, 0) AS reserved,
       CASE WHEN rolsuper THEN -1 ELSE rolconnlimit END AS role,
       CASE WHEN rolsuper THEN -1 ELSE datconnlimit END AS database
     FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()`,
  );
  invariant(row, "a session has a role and a database");
  const { max, reserved, role, database } = row;
  const server = { connections: max - reserved, basis: `max_connections ${max} less ${reserved} reserved` };
  const login = lowest(
    server,
    role >= 0 && { connections: role, basis: `the role's CONNECTION LIMIT ${role}` },
    database >= 0 && { connections: database, basis: `the database's CONNECTION LIMIT ${database}` },
  );
  return { kind: "postgres", server, login };
}

/** The administrator's slot is on top of `max_connections`, so nothing is taken off. */
export async function mysqlBudget(session: MysqlSession): Promise<Budget> {
  const kind = session.flavor;
  const variables = await showGlobal(session, "VARIABLES", ["max_connections", "max_user_connections"]);
  if (/TiDB-v([0-5]|6\.[01])\./i.test(session.version)) {
    const unknown = { connections: Infinity, basis: "before TiDB 6.2, max_connections has no effect" };
    return { kind, server: unknown, login: unknown };
  }
  const max = Number(variables.get("max_connections"));
  const basis = `max_connections ${max}${kind !== "tidb" ? "" : max > 0 ? " on each server" : ", no limit"}`;
  const server = { connections: max > 0 ? max : Infinity, basis };
  // The session's value is the account's own limit where it has one. TiDB has only the global value.
  const [own] =
    kind === "tidb" ? [] : await session.query<{ n: number }>("SELECT @@SESSION.max_user_connections AS n");
  const user = Number(own?.n ?? variables.get("max_user_connections"));
  const login = lowest(server, user > 0 && { connections: user, basis: `max_user_connections ${user}` });
  return { kind, server, login };
}

export async function mongoBudget(session: MongoSession): Promise<Budget> {
  const status = session.command<{ connections: { current: number; available: number } }>({
    serverStatus: 1,
  });
  const { connections } = await status.catch((error: unknown) => {
    if ((error as { codeName?: unknown }).codeName !== "Unauthorized") throw error;
    throw new Error("this login may not run serverStatus. Use one with the role clusterMonitor");
  });
  const { current, available } = connections;
  const server = { connections: current + available, basis: `${current} current + ${available} available` };
  return { kind: "mongodb", server, login: server };
}
