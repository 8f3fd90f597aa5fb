import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import Database from "better-sqlite3";
import mysql from "mysql2/promise";
import pg from "pg";
import { onTestFinished } from "vitest";
import { move as moveFile, type MoveOptions } from "../../dist/move/move.js";
import { mysqlFamily } from "../support/mysql.js";
import { postgresBin, startPostgres } from "../support/postgres.js";
import { scratchFile } from "../support/scratch.js";
import { lacks } from "../support/tools.js";

export interface Server {
  /** An empty database, and a connection to it on which double quotes make names. */
  database(): Promise<{ url: string; query(sql: string): Promise<any[]>; tables(): Promise<string[]> }>;
  remove(): Promise<void>;
}

let databases = 0;

async function postgres(): Promise<Server> {
  const server = await startPostgres();
  return {
    remove: server.remove,
    async database() {
      const name = `db${++databases}`;
      await server.admin(`CREATE DATABASE ${name} OWNER app`);
      await server.admin(`ALTER DATABASE ${name} SET TimeZone = 'Asia/Tokyo'`);
      const url = server.url.replace(/appdb$/, name);
      const client = new pg.Client(url);
      await client.connect();
      onTestFinished(() => client.end());
      const getTypeParser = (oid: number) => (oid === 20 ? Number : pg.types.getTypeParser(oid));
      const query = async (text: string) =>
        [await client.query({ text, types: { getTypeParser } })].flat().at(-1)!.rows;
      const list = "SELECT tablename AS name FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
      return { url, query, tables: async () => (await query(list)).map((row) => row.name) };
    },
  };
}

async function mysqlServer(start: ReturnType<typeof mysqlFamily>[number]["start"]): Promise<Server> {
  const server = await start({ "max-allowed-packet": "4M", "default-time-zone": "+09:00" });
  return {
    remove: server.remove,
    async database() {
      const name = `db${++databases}`;
      await server.admin(`CREATE DATABASE ${name} CHARACTER SET utf8mb4; GRANT ALL ON ${name}.* TO app`);
      const login = { socketPath: server.socketPath, user: "root", database: name };
      const client = await mysql.createConnection({ ...login, multipleStatements: true, timezone: "Z" });
      onTestFinished(() => client.destroy());
      const query = async (sql: string) => (await client.query(sql))[0] as any[];
      await query("SET sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES'");
      const tables = async () =>
        (await query("SHOW TABLES")).flatMap((row) => Object.values<string>(row)).sort();
      return { url: server.url.replace(/appdb$/, name), query, tables };
    },
  };
}

/** Those that are installed, for `describe.each`. */
export const servers = () => [
  ...(lacks("PostgreSQL", postgresBin) ? [] : [{ name: "PostgreSQL", start: postgres }]),
  ...mysqlFamily().map(({ name, start }) => ({ name, start: () => mysqlServer(start) })),
];

type Fault = "cut" | "silent" | "host silent";

/**
 * A URL that reaches `url` through a relay, without TLS. Once a client has sent `text`, `then` may name a fault. The
 * server gets that text, and is never told that a silent connection has closed.
 */
export async function relayed(url: string, text: string, then: () => Fault | undefined) {
  const through = new URL(url);
  const serverPort = Number(through.port);
  const sockets: Socket[] = [];
  let fault: Fault | undefined;
  const relay = createServer((client) => {
    sockets.push(client.on("error", () => undefined));
    if (fault === "host silent") return;
    const server = connect(serverPort, "127.0.0.1").on("error", () => undefined);
    sockets.push(server);
    client.pipe(server).pipe(client);
    client.on("data", (chunk: Buffer) => {
      if (fault || !chunk.includes(text) || !(fault = then())) return;
      client.unpipe(server);
      server.unpipe(client);
      if (fault === "cut") for (const socket of [client, server]) socket.destroySoon();
    });
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  const remove = () => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(remove);
  through.port = String((relay.address() as AddressInfo).port);
  if (through.protocol === "mysql:") through.search = "ssl-mode=DISABLED&get-server-public-key=true";
  return { url: through.href, remove };
}

/** A SQLite file that `sql` made, with foreign keys unchecked. */
export function fileWith(sql: string) {
  const file = scratchFile();
  new Database(file).exec(`PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF; ${sql}`).close();
  return file;
}

export function series(count: number) {
  return `WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ${count})`;
}

export const noEpochs = { columns: new Map(), others: undefined };

/** A move in this process, which spares each test the command's start. */
export function move(file: string, url: string, options: Partial<MoveOptions> = {}) {
  const defaults = { dryRun: false, dataOnly: false, epochs: noEpochs, onProgress: () => undefined };
  return moveFile(file, url, { ...defaults, ...options });
}
