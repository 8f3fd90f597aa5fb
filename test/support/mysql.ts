import { rmSync } from "node:fs";
import { join } from "node:path";
import mysql from "mysql2/promise";
import { describe } from "vitest";
import { fillData, freePort, runAsServer, serverFolder, startServer } from "./servers.js";
import { condaProgram, findProgram, lacks } from "./tools.js";

/** Test with `lacks` first. */
export const mariadbd = findProgram("mariadbd");
export const mysqld = condaProgram("mysql9", "mysqld");

type Settings = Record<string, string | number>;
export type MysqlServer = Awaited<ReturnType<typeof start>>;

const small = ["--innodb-buffer-pool-size=16M", "--innodb-flush-method=nosync", "--skip-name-resolve"];

export function startMariadb(settings: Settings = {}) {
  const install = [
    findProgram("mariadb-install-db")!,
    "--auth-root-authentication-method=normal",
    "--skip-test-db",
  ];
  return start(mariadbd!, install, ["--innodb-log-file-size=4M"], settings);
}

/** MySQL 9, with its default login method and the certificates that it makes for itself in `data`. */
export function startMysql(settings: Settings = {}) {
  const common = ["--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF", "--skip-log-bin"];
  return start(mysqld!, [mysqld!, "--initialize-insecure"], common, { mysqlx: "OFF", ...settings });
}

const family = [
  { name: "MySQL", program: mysqld, start: startMysql },
  { name: "MariaDB", program: mariadbd, start: startMariadb },
];

/** Those that are installed. */
export const mysqlFamily = () => family.filter(({ name, program }) => !lacks(name, program));

/** One `describe` for each, which is skipped if it is not installed. */
export function describeMysqlFamily(title: string, body: (server: (typeof family)[number]) => void) {
  for (const server of family)
    describe.skipIf(lacks(server.name, server.program))(`${title} ${server.name}`, () => body(server));
}

/**
 * A throwaway server on loopback. The user `app` (password `app-secret`) owns the database `appdb`, and `watcher`
 * (password `watcher-secret`) has only the PROCESS privilege.
 */
async function start(program: string, [installer, ...install]: string[], own: string[], settings: Settings) {
  const folder = serverFolder();
  const data = join(folder, "data");
  const socketPath = join(folder, "socket");
  const port = Number(settings.port ?? (await freePort()));
  const common = ["--no-defaults", `--datadir=${data}`, ...small, ...own];
  await fillData(folder, program, () => runAsServer(installer!, [...common, ...install], folder));
  const flags = Object.entries({ port, socket: socketPath, "bind-address": "127.0.0.1", ...settings }).map(
    ([name, value]) => `--${name}=${value}`,
  );
  const server = await startServer(program, [...common, ...flags], folder, /ready for connections/);

  // It stays open, so that it works on a full server. It counts as one connection.
  const root = await mysql.createConnection({ socketPath, user: "root", multipleStatements: true });
  root.on("error", () => undefined);
  const admin = async (sql: string) => (await root.query(sql))[0] as any[];
  await admin(`CREATE DATABASE appdb CHARACTER SET utf8mb4;
    CREATE USER app IDENTIFIED BY 'app-secret'; GRANT ALL ON appdb.* TO app;
    CREATE USER watcher IDENTIFIED BY 'watcher-secret'; GRANT PROCESS ON *.* TO watcher`);

  return {
    port,
    data,
    socketPath,
    url: `mysql://app:app-secret@127.0.0.1:${port}/appdb`,
    watcherUrl: `mysql://watcher:watcher-secret@127.0.0.1:${port}`,
    admin,
    async remove() {
      root.destroy();
      await server.stop("SIGKILL");
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
