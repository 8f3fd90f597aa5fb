import { setTimeout as sleep } from "node:timers/promises";
import { type Postgres, type PostgresOptions, startPostgres } from "./postgres.js";

export type Pair = Awaited<ReturnType<typeof startPair>>;

/**
 * A primary with a streaming standby, each a server from `startPostgres`, which can be killed with `kill`. The names
 * are the roles at the start. The caller removes the pair.
 */
export async function startPair(options: PostgresOptions = {}) {
  const primary = await startPostgres(options);
  const standby = await startPostgres({ ...options, follows: primary });
  return {
    primary,
    standby,
    /** Lists both, the primary first. */
    url: (target = "read-write") => urlOf([primary, standby], target),
    remove: async () => void (await Promise.all([standby.remove(), primary.remove()])),
  };
}

/** The URL of a list of servers, or of relays to them. */
export function urlOf(servers: { port: number }[], target: string) {
  const hosts = servers.map(({ port }) => `127.0.0.1:${port}`).join(",");
  return `postgres://app:app-secret@${hosts}/appdb?target_session_attrs=${target}`;
}

/** Resolves when `standby` takes writes. Its sessions stay. */
export async function promote(standby: Postgres) {
  await standby.admin("SELECT pg_promote(false)");
  await untilTrue(standby, "NOT pg_is_in_recovery()");
}

/** Restarts `server`, dead or alive, as a standby of `primary`. */
export function demote(server: Postgres, primary: Postgres) {
  return server.follow(primary);
}

/** Stops or allows writes with no restart, as a planned switchover does first. Its sessions stay. */
export async function setReadOnly(server: Postgres, readOnly: boolean) {
  await server.admin(`ALTER SYSTEM SET default_transaction_read_only = ${readOnly}`);
  await server.admin("SELECT pg_reload_conf()");
  await untilTrue(server, `current_setting('default_transaction_read_only')::bool = ${readOnly}`);
}

/** Resolves when `standby` shows all that `primary` has committed. */
export async function caughtUp(standby: Postgres, primary: Postgres) {
  const [{ lsn }] = await primary.admin("SELECT pg_current_wal_lsn() AS lsn");
  await untilTrue(standby, `pg_last_wal_replay_lsn() >= '${lsn}'`);
}

/** From now on `primary` acknowledges no commit that its standby lacks. A promoted standby does not inherit this. */
export async function makeSynchronous(primary: Postgres) {
  await primary.admin("ALTER SYSTEM SET synchronous_standby_names = '*'");
  await primary.admin("SELECT pg_reload_conf()");
  await untilTrue(primary, "EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')");
}

async function untilTrue(server: Postgres, condition: string) {
  while (!(await server.admin(`SELECT ${condition} AS holds`))[0].holds) await sleep(5);
}
