/** A live server's budget, and the connections that it has now. */
import { parseAddress } from "./address.js";
import { mongoBudget, mysqlBudget, postgresBudget, readOnce } from "./budget.js";
import { connectMongo, type MongoSession } from "./mongodb.js";
import { connectMysql, type MysqlSession, showGlobal } from "./mysql.js";
import { connectPostgres, readCatalog } from "./postgres.js";
import { defaultTimeoutMs, type SqlSession } from "./session.js";

/** Connections that are alike. A part is null where the server does not tell. */
export interface Group {
  readonly application: string | null;
  readonly user: string | null;
  readonly address: string | null;
  readonly connections: number;
}

/** Connects, reads and hangs up. Our own connections are left out. Every failure is a one-line `FAIRGATE_CONFIG` error. */
export async function readLive(url: string, timeoutMs = defaultTimeoutMs) {
  const address = parseAddress(url);
  const { protocol: engine, label } = address;
  const read =
    engine === "postgres"
      ? readOnce(await connectPostgres(address, timeoutMs), postgres)
      : engine === "mysql"
        ? readOnce(await connectMysql(address, timeoutMs), mysql)
        : readOnce(await connectMongo(address, timeoutMs), mongo);
  return { engine, label, ...(await read) };
}

async function postgres(session: SqlSession) {
  // Without pg_read_all_stats, another role's backend shows its user and application, but no type or address.
  const groups = await readCatalog<Group>(
    session,
    `SELECT nullif(application_name, '') AS application, usename::text AS user, host(client_addr) AS address,
       count(*)::int AS connections
     FROM pg_stat_activity
     WHERE pid <> pg_backend_pid() AND datid IS NOT NULL AND usesysid IS NOT NULL
       AND coalesce(backend_type, 'client backend') = 'client backend'
     GROUP BY 1, 2, 3`,
  );
  return { ...(await postgresBudget(session)), groups };
}

async function mysql(session: MysqlSession) {
  const rows = await session.query<Group>(
    `SELECT NULL AS application, USER AS user, SUBSTRING_INDEX(HOST, ':', 1) AS address, COUNT(*) AS connections
     FROM information_schema.PROCESSLIST
     WHERE ID <> CONNECTION_ID() AND USER NOT IN ('system user', 'event_scheduler') GROUP BY 2, 3`,
  );
  const all = Number((await showGlobal(session, "STATUS", ["Threads_connected"])).get("Threads_connected"));
  return { ...(await mysqlBudget(session)), groups: withRest(rows, all - 1) };
}

async function mongo(session: MongoSession) {
  const budget = await mongoBudget(session);
  const { connections } = await session.command<{ connections: { current: number } }>({ serverStatus: 1 });
  const [application, user] = ["$appName", { $arrayElemAt: ["$effectiveUsers.user", 0] }];
  const address = { $arrayElemAt: [{ $split: ["$client", ":"] }, 0] };
  const pipeline = [
    { $currentOp: { allUsers: true, idleConnections: true } },
    { $match: { client: { $exists: true } } },
    { $group: { _id: { application, user, address }, connections: { $sum: 1 } } },
  ];
  type Reply = { cursor: { firstBatch: { _id: Partial<Group>; connections: number }[] } };
  const { cursor } = await session.command<Reply>({ aggregate: 1, pipeline, cursor: { batchSize: 10_000 } });
  const all = cursor.firstBatch.map((row) => ({ ...nobody, ...row._id, connections: row.connections }));
  const groups = withRest(all, connections.current).filter((group) => group.application !== "fairgate");
  return { ...budget, groups };
}

const nobody = { application: null, user: null, address: null };

/** A login may be shown only its own connections, though the server counts them all. */
function withRest(rows: readonly Group[], total: number): Group[] {
  const groups = rows.map((row) => ({ ...row, connections: Number(String(row.connections)) }));
  const rest = groups.reduce((left, { connections }) => left - connections, total);
  return rest > 0 ? [...groups, { ...nobody, connections: rest }] : groups;
}
