/** What the console of PgBouncer, or of fairgate's proxy, shows. A column that a version lacks is absent. */
import type { SqlSession } from "../../servers/session.js";
import { groupBy } from "../sampling.js";
import type { SessionFunction } from "../session-functions.js";
import { nameOf } from "../wording.js";

type Row = Readonly<Record<string, string | number | null | undefined>>;

export interface Pooler {
  readonly version: string;
  readonly isFairgate: boolean;
  readonly config: ReadonlyMap<string, string>;
}

export interface Database {
  readonly name: string;
  readonly server: string;
  /** `Infinity` where there is no limit. */
  readonly poolSize: number;
  readonly reserve: number;
  /** 0 is no limit. */
  readonly maxConnections: number;
  readonly connections: number;
  readonly paused: boolean;
  readonly hasOwnMode: boolean;
}

export interface Pool {
  readonly database: Database;
  readonly user: string;
  readonly mode: string;
  readonly clients: number;
  readonly waiting: number;
  readonly longestWaitMs: number;
  readonly inUse: number;
  readonly idle: number;
}

export interface Client {
  readonly database: string;
  readonly user: string;
  readonly address: string;
  readonly application: string;
  /** It has a server connection to itself at this moment. */
  readonly linked: boolean;
  /** Null unless it is waiting. */
  readonly waitMs: number | null;
  /** These two are in whole seconds. */
  readonly connectedMs: number;
  readonly sinceRequestMs: number;
  /** Why fairgate's proxy keeps it on one server connection, or "". */
  readonly pinned: string;
}

const consoleName = "pgbouncer";
const text = (value: Row[string]) => String(value ?? "");
const number = (value: Row[string]) => Number(value ?? 0);
const waitMs = (seconds: Row[string], microseconds: Row[string]) =>
  number(seconds) * 1000 + number(microseconds) / 1000;

export async function readPooler(session: SqlSession): Promise<Pooler> {
  const version = text((await session.query<Row>("SHOW VERSION"))[0]?.version);
  const config = await session.query<Row>("SHOW CONFIG");
  return {
    version,
    isFairgate: version.includes("fairgate"),
    config: new Map(config.map((row) => [text(row.key), text(row.value)])),
  };
}

export async function readPools(session: SqlSession): Promise<{ databases: Database[]; pools: Pool[] }> {
  const databases = (await session.query<Row>("SHOW DATABASES"))
    .filter((row) => row.name !== consoleName)
    .map((row) => ({
      name: text(row.name),
      server: `${text(row.host)}:${text(row.port)}`,
      poolSize: number(row.pool_size) || Infinity,
      reserve: number(row.reserve_pool_size ?? row.reserve_pool),
      maxConnections: number(row.max_connections),
      connections: number(row.current_connections),
      paused: number(row.paused) > 0,
      hasOwnMode: text(row.pool_mode) !== "",
    }));
  const byName = groupBy(databases, (database) => database.name);
  const pools = (await session.query<Row>("SHOW POOLS")).flatMap((row) =>
    (byName.get(text(row.database)) ?? []).map((database) => ({
      database,
      user: text(row.user),
      mode: text(row.pool_mode),
      clients: number(row.cl_active) + number(row.cl_waiting),
      waiting: number(row.cl_waiting),
      longestWaitMs: waitMs(row.maxwait, row.maxwait_us),
      inUse: number(row.sv_active),
      idle: number(row.sv_idle) + number(row.sv_used) + number(row.sv_tested),
    })),
  );
  return { databases, pools };
}

export async function readClients(session: SqlSession): Promise<Client[]> {
  const rows = await session.query<Row>("SHOW CLIENTS");
  // Times are in the pooler's own zone and by its own clock. The newest is that of this very request.
  const timeOf = (value: Row[string]) => Date.parse(`${text(value).slice(0, 19).replace(" ", "T")}Z`) || 0;
  const now = rows.reduce((latest, row) => Math.max(latest, timeOf(row.request_time)), 0);
  return rows
    .filter((row) => row.database !== consoleName)
    .map((row) => ({
      database: text(row.database),
      user: text(row.user),
      address: `${text(row.addr)}:${text(row.port)}`,
      application: text(row.application_name),
      linked: text(row.link) !== "",
      waitMs: text(row.state).startsWith("waiting") ? waitMs(row.wait, row.wait_us) : null,
      connectedMs: now - timeOf(row.connect_time),
      sinceRequestMs: now - timeOf(row.request_time),
      pinned: text(row.pinned),
    }));
}

/** A proxy of an earlier release refuses the command. */
export async function readFunctions(session: SqlSession, { isFairgate }: Pooler): Promise<SessionFunction[]> {
  return isFairgate ? session.query<SessionFunction>("SHOW FUNCTIONS").catch(() => []) : [];
}

export function poolKey(database: string, user: string): string {
  return JSON.stringify([database, user]);
}

export function poolName({ database, user }: Pool): string {
  return `${nameOf(user)}@${nameOf(database.name)}`;
}

export function clientName({ address, application, user, database }: Client): string {
  return `${address} (${nameOf(application)}, ${nameOf(user)}@${nameOf(database)})`;
}
