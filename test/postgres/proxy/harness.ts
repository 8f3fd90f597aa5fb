import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, realpathSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { onTestFinished } from "vitest";
import { root, until } from "../../support/processes.js";
import { freePort } from "../../support/servers.js";

export interface ProxyOptions {
  /** Lines of [pgbouncer]. Undefined leaves a default of the harness out. */
  settings?: Record<string, string | number | undefined>;
  /** Lines of [databases], each after the server's host and port. */
  databases?: Record<string, string>;
  users?: Record<string, string>;
  peers?: Record<number, string>;
  /** Files to write beside the config. */
  files?: Record<string, string>;
}

export type TestProxy = Awaited<ReturnType<typeof startProxy>>;

/** A real `fairgate proxy` in transaction mode, in front of a server from `startPostgres`. The caller removes it. */
export async function startProxy(server: { port: number }, options: ProxyOptions = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "fairgate-test-")));
  const port = await freePort();
  const ini = join(folder, "pgbouncer.ini");

  function configure({ settings, databases = { appdb: "" }, users = {}, peers = {}, files }: ProxyOptions) {
    const lines = (entries: object) =>
      Object.entries(entries).flatMap(([key, value]) => (value === undefined ? [] : `${key} = ${value}`));
    const all = { "users.txt": '"app" "app-secret"\n"postgres" "admin-secret"\n', ...files };
    for (const [name, text] of Object.entries(all)) replaceFile(join(folder, name), text);
    const text = [
      "[databases]",
      ...Object.entries(databases).map(
        ([name, rest]) => `${name} = host=127.0.0.1 port=${server.port} ${rest}`,
      ),
      "[users]",
      ...lines(users),
      "[peers]",
      ...lines(peers),
      "[pgbouncer]",
      ...lines({
        listen_addr: "127.0.0.1",
        listen_port: port,
        unix_socket_dir: folder,
        auth_file: "users.txt",
        admin_users: "postgres",
        pool_mode: "transaction",
        ...settings,
      }),
    ];
    writeFileSync(ini, text.join("\n"));
  }

  configure(options);
  const running = await runProxy([ini], folder);
  const url = (database = "appdb", login = "app:app-secret") =>
    `postgres://${login}@127.0.0.1:${port}/${database}`;

  async function admin(command: string) {
    const client = new pg.Client(url("pgbouncer", "postgres:admin-secret"));
    await client.on("error", () => undefined).connect();
    return (await client.query(command).finally(() => client.end())).rows;
  }

  return {
    ...running,
    port,
    folder,
    ini,
    url,
    configure,
    /** Runs a console command, and gives the rows. */
    admin,
    /** A node-postgres client that is closed when the test ends. */
    connect: (database?: string, more: pg.ClientConfig = {}) =>
      connected({ connectionString: url(database), ...more }),
    untilWaiting: (count: number) =>
      until(async () => (await admin("SHOW POOLS")).reduce((sum, row) => sum + row.cl_waiting, 0) === count),
    async remove() {
      await running.stop();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** The proxy watches its auth_file, and must not find it half written. */
export function replaceFile(path: string, text: string) {
  writeFileSync(`${path}.new`, text);
  renameSync(`${path}.new`, path);
}

/** A proxy that is removed when the test ends. */
export async function proxyForTest(server: { port: number }, options?: ProxyOptions) {
  const proxy = await startProxy(server, options);
  onTestFinished(() => proxy.remove());
  return proxy;
}

/** Runs `fairgate proxy` until it listens. `through` is a command that ends by becoming its arguments. */
export async function runProxy(args: string[], cwd = root, { env = {}, through = [] as string[] } = {}) {
  const [program, ...words] = [
    ...through,
    process.execPath,
    join(root, "dist/cli/main.js"),
    "proxy",
    ...args,
  ];
  const child = spawn(program!, words, {
    cwd,
    env: { ...process.env, NODE_EXTRA_CA_CERTS: undefined, ...env },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "exit").then(([status]) => status);
  let log = "";
  await new Promise<void>((resolve, reject) => {
    child.stderr.setEncoding("utf8").on("data", (text) => {
      log += text;
      if (text.includes("listening on")) resolve();
    });
    child.once("close", () => reject(new Error(`The proxy did not start:\n${log}`)));
  });
  return {
    child,
    exited,
    log: () => log,
    async stop() {
      child.kill("SIGQUIT");
      await exited;
      if (log.includes("has a bug")) throw new Error(log);
    },
  };
}

export async function connected(config: string | pg.ClientConfig) {
  const client = new pg.Client(config);
  const lost = new Promise<Error & { code?: string }>((resolve) => client.on("error", resolve));
  await client.connect();
  onTestFinished(() => client.end());
  return Object.assign(client, {
    /** The error that ends the connection. */
    lost,
    /** The first value of the last statement's first row. */
    async value(sql: string, params?: unknown[]) {
      const [row] = [await client.query(sql, params)].flat().at(-1)!.rows;
      return Object.values(row)[0] as any;
    },
  });
}
