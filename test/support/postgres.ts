import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import pg from "pg";
import { fillData, freePort, giveToServer, runAsServer, serverFolder, startServer } from "./servers.js";
import { condaProgram, systemPostgres } from "./tools.js";

const initdb13 = condaProgram("postgresql13", "initdb");
const initdb18 = condaProgram("postgresql18", "initdb");

/** The folders of the servers' programs, where they are installed. Test with `lacks` first. */
export const postgresBin = systemPostgres();
export const postgres13Bin = initdb13 && dirname(initdb13);
export const postgres18Bin = initdb18 && dirname(initdb18);

export interface PostgresOptions {
  bin?: string;
  /** Lines of postgresql.conf. */
  settings?: Record<string, string | number>;
  /** Replaces the rule for TCP, which asks everyone for a SCRAM password. */
  hba?: string;
  /** Makes it a streaming standby of this server. See standby.ts. */
  follows?: Source;
}

interface Source {
  folder: string;
  port: number;
}

export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

/**
 * A throwaway server on loopback. It has the superuser `postgres` (password `admin-secret`) and the ordinary user
 * `app` (password `app-secret`), who owns the database `appdb`. Share one in a file.
 */
export async function startPostgres({
  bin = postgresBin!,
  settings = {},
  hba,
  follows,
}: PostgresOptions = {}) {
  const folder = serverFolder();
  const data = join(folder, "data");
  const port = await freePort();
  function copyFrom(source: Source) {
    const from = ["-h", source.folder, "-p", String(source.port), "-U", "postgres"];
    return runAsServer(join(bin, "pg_basebackup"), [...from, "-D", data, "-RN", "-c", "fast"], folder);
  }
  if (follows) await copyFrom(follows);
  else {
    const initdb = ["-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"];
    await fillData(folder, join(bin, "initdb"), () => runAsServer(join(bin, "initdb"), initdb, folder));
    const rules = hba ?? "host all all 127.0.0.1/32 scram-sha-256";
    const local = "local all postgres trust\nlocal replication postgres trust";
    writeFileSync(giveToServer(join(data, "pg_hba.conf")), `${local}\n${rules}\n`);
  }
  const flags = Object.entries({
    port,
    listen_addresses: "127.0.0.1",
    unix_socket_directories: folder,
    fsync: "off",
    password_encryption: "scram-sha-256",
    shared_buffers: "32MB",
    ...settings,
  }).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  const run = () => startServer(join(bin, "postgres"), ["-D", data, ...flags], folder, /ready to accept/);
  let server = await run();

  /** Runs SQL as the superuser, on a connection of its own that no limit refuses, and gives the rows. */
  async function admin(sql: string, params?: unknown[], database = "appdb") {
    const client = new pg.Client({ host: folder, port, user: "postgres", database });
    await client.connect();
    return (await client.query(sql, params).finally(() => client.end())).rows;
  }
  const roles = "ALTER ROLE postgres PASSWORD 'admin-secret'; CREATE ROLE app LOGIN PASSWORD 'app-secret'";
  if (!follows) {
    await admin(roles, undefined, "postgres");
    await admin("CREATE DATABASE appdb OWNER app", undefined, "postgres");
  }

  return {
    bin,
    port,
    /** Holds the Unix socket, and `data`. */
    folder,
    url: `postgres://app:app-secret@127.0.0.1:${port}/appdb`,
    adminUrl: `postgres://postgres:admin-secret@127.0.0.1:${port}/appdb`,
    admin,
    log: () => server.log(),
    /** A fast shutdown. `start` brings it back on the same port. */
    stop: () => server.stop("SIGINT"),
    start: async () => void (server = await run()),
    /** SIGKILL for each of its processes, so that no client is told. */
    async kill() {
      const { pid } = server;
      process.kill(pid, "SIGSTOP");
      const children = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];
      for (const child of children) process.kill(Number(child), "SIGKILL");
      await server.stop("SIGKILL");
    },
    /** Throws its data away, and comes back on the same port as a standby of `source`. */
    async follow(source: Source) {
      await server.stop("SIGQUIT");
      rmSync(data, { recursive: true });
      await copyFrom(source);
      server = await run();
    },
    async remove() {
      await server.stop("SIGQUIT");
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
