/** How to ask a server, on one connection, what has become of the backend of another. It does no I/O. */

/** Which process on which server is behind a connection. Times are in seconds, on the server's clock. */
export interface Identity {
  readonly pid: number;
  readonly serverStarted: number;
  readonly askedAt: number;
  /** As the server sees itself. */
  readonly address: string;
  readonly standby: boolean;
}

/** A row of texts. */
export type TextRow = readonly (string | null)[];

/**
 * - `working`: on a statement, or waiting for a lock.
 * - `waiting`: for its client to write or to read.
 * - `gone`: ended, or on a server that has been replaced.
 * - `unseen`: a balancer sent the question to another server, or the server does not list its backends.
 */
type BackendState = "working" | "waiting" | "gone" | "unseen";

const seconds = (time: string): string => `pg_catalog.date_part('epoch', ${time})`;
const serverStarted = seconds("pg_catalog.pg_postmaster_start_time()");
const identityColumns =
  `pg_catalog.pg_backend_pid(), ${serverStarted}::numeric(20, 3), ${seconds("pg_catalog.now()")}::numeric(20, 3), ` +
  "pg_catalog.concat(pg_catalog.inet_server_addr(), ' ', pg_catalog.inet_server_port()), pg_catalog.pg_is_in_recovery()";

/** Poolers make their pids up, nearly always outside the range of real ones. */
export function mayBeRealPid(pid: number): boolean {
  return pid > 0 && pid <= 2 ** 22;
}

/** Asked once, after a login. */
export const identitySql = `SELECT ${identityColumns}`;

function identityFrom([pid, started, at, address, standby]: TextRow): Identity {
  return {
    pid: Number(pid),
    serverStarted: Number(started),
    askedAt: Number(at),
    address: address ?? "",
    standby: standby === "t",
  };
}

/** Undefined if the backend that answered is not the one that the login announced, as behind a pooler. */
export function readIdentity(row: TextRow, announcedPid: number): Identity | undefined {
  const identity = identityFrom(row);
  return identity.pid === announcedPid && identity.serverStarted + identity.askedAt > 0
    ? identity
    : undefined;
}

/** A pid may have been given to a later backend, or be another server's. */
function among(backends: readonly Identity[]): string {
  const each = backends.map(
    ({ pid, serverStarted: started, askedAt }) =>
      `(pid = ${pid} AND ${serverStarted}::numeric(20, 3) = ${started} ` +
      `AND (${seconds("backend_start")} > ${askedAt} + 1) IS NOT TRUE)`,
  );
  return `FROM pg_catalog.pg_stat_activity WHERE ${each.join(" OR ")}`;
}

/** After SET ROLE, a session can see nothing of its own user's backends. This lasts for the one text. */
const asLoggedIn = "SET LOCAL ROLE NONE;";

/** Gives one row, for `stateOf`. */
export function activitySql(backends: readonly Identity[]): string {
  const waits = `ARRAY(SELECT pg_catalog.concat(pid, ':', wait_event) ${among(backends)} OR pid = pg_catalog.pg_backend_pid())`;
  return `${asLoggedIn} SELECT ${identityColumns}, pg_catalog.pg_last_wal_replay_lsn(), pg_catalog.array_to_string(${waits}, ' ')`;
}

export function stateOf(backend: Identity, row: TextRow): BackendState {
  const asked = identityFrom(row);
  const [replayed, waits] = row.slice(5);
  if (asked.serverStarted === backend.serverStarted) {
    const waitOf = ({ pid }: Identity) => waits?.split(" ").find((each) => each.startsWith(`${pid}:`));
    if (waitOf(asked) === undefined) return "unseen";
    const wait = waitOf(backend);
    return wait === undefined ? "gone" : /:Client(Read|Write)$/.test(wait) ? "waiting" : "working";
  }
  const restarted = asked.address === backend.address && asked.serverStarted > backend.askedAt;
  const promotedInItsPlace = !backend.standby && !asked.standby && replayed !== null;
  return restarted || promotedInItsPlace ? "gone" : "unseen";
}

/** Only Pgpool-II answers this. It announces the primary's pid, and may run the statement on a standby. */
export const pgpoolSql = "SHOW pool_version";

/** A backend that has lost its client keeps its locks and its slot until the server notices, which may take hours. */
export function terminateSql(backends: readonly Identity[]): string {
  return `${asLoggedIn} SELECT pg_catalog.count(pg_catalog.pg_terminate_backend(pid)) ${among(backends)}`;
}
