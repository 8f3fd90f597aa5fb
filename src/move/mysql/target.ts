/**
 * DDL commits by itself on MySQL, so a move there cannot be one transaction. New tables are built under other names,
 * and one RENAME TABLE gives them their own; the next move drops whatever a killed one left. Tables that were there
 * already are filled in one transaction, which opens only after the last DDL.
 */
import type { Socket } from "node:net";
import type { Connection } from "mysql2";
import { unsentBytes } from "../../postgres/wire/handles.js";
import type { Address } from "../../servers/address.js";
import { cannotRead, ifAllowed } from "../../servers/failure.js";
import { connectMysql, type MysqlSession } from "../../servers/mysql.js";
import type { SqlSession } from "../../servers/session.js";
import { MoveStopped, type Reference, type Table } from "../model.js";
import { type Inquiry, type SilenceLimits, watchForSilence } from "../silence.js";
import {
  anotherMove,
  type DesignContext,
  type Load,
  lockTimeoutSeconds,
  type Row,
  type Target,
  type TargetTable,
} from "../target.js";
import { type Query, readTables } from "./catalog.js";
import { designForMysql, type MysqlServer, stagingPrefix } from "./design.js";
import { insertRows } from "./inserts.js";
import { backquoted, nameList } from "./sql.js";

/** Strict, so that no value is cut to fit. An id of 0 is an id. Foreign keys are checked by `#checkReference`. */
const settings = `SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
  time_zone = '+00:00', autocommit = 1, foreign_key_checks = 0, sql_select_limit = 18446744073709551615,
  lock_wait_timeout = ${lockTimeoutSeconds}, innodb_lock_wait_timeout = ${lockTimeoutSeconds}, wait_timeout = 28800`;

/** The best first. Those that do not pad tell 'a' from 'a ', as SQLite does. */
const binaryCollations = ["utf8mb4_nopad_bin", "utf8mb4_0900_bin"];
const caselessCollations = ["utf8mb4_uca1400_nopad_as_ci", "utf8mb4_0900_as_ci"];

/** A lock's name is for the whole server, and has at most 64 characters. */
const lockName = "CONCAT('fairgate_move ', LEFT(DATABASE(), 50))";
const serverName = "CONCAT(@@hostname, ':', @@port)";

interface Opened {
  name: string | null;
  packetBytes: number;
  id: string;
  server: string;
}

export async function mysqlTarget(address: Address, limits: SilenceLimits): Promise<Target> {
  const connect = () =>
    connectMysql(address, limits.answerMs, { charset: "utf8mb4_general_ci", namedPlaceholders: false });
  const session = await connect();
  try {
    const { flavor } = session;
    await session.query("SET NAMES utf8mb4");
    await session.query(
      `${settings}, ${flavor === "mariadb" ? "max_statement_time" : "max_execution_time"} = 0`,
    );
    const [server] = await session.query<Opened>(
      `SELECT DATABASE() AS name, @@max_allowed_packet AS packetBytes, CONCAT(CONNECTION_ID()) AS id, ${serverName} AS server`,
    );
    if (!server?.name) throw new Error("the URL names no database. End it with /NAME");
    const firstKnown = async (names: readonly string[]) => {
      for (const name of names) {
        if (await ifAllowed(session.query(`SELECT '' COLLATE ${name}`))) return name;
      }
      return undefined;
    };
    const binary = (await firstKnown(binaryCollations)) ?? "utf8mb4_bin";
    const caseless = (await firstKnown(caselessCollations)) ?? "utf8mb4_general_ci";
    const hasUuid = (await ifAllowed(session.query("SELECT CAST(NULL AS UUID)"))) !== undefined;
    const target = new MysqlTarget(session, { flavor, binary, caseless, hasUuid }, server);
    watchForSilence(target.connection.stream, target.inquiry(connect), limits);
    return target;
  } catch (error) {
    await session.close();
    throw cannotRead(address, error);
  }
}

class MysqlTarget implements Target {
  readonly dialect = "mysql";
  readonly cannotCreate = undefined;
  #existing: TargetTable[] = [];
  #holdsLock = false;

  constructor(
    readonly session: MysqlSession,
    readonly server: MysqlServer,
    readonly opened: Opened,
  ) {}

  /** mysql2's own, beneath its promises. */
  get connection() {
    return (this.session.connection as unknown as { connection: Connection & { stream: Socket } }).connection;
  }

  readonly #query: Query = async <Result>(sql: string) =>
    (await this.session.connection.query(sql))[0] as Result[];

  /** On another server, or after a restart, the id is somebody else's. So only the holder of the move's lock is ended. */
  inquiry(connect: Inquiry["connect"]): Inquiry {
    const { id, server } = this.opened;
    const { stream } = this.connection;
    return {
      traffic: () => stream.bytesRead + stream.bytesWritten - unsentBytes(stream),
      connect,
      isWorking: async (other) => {
        const [row] = await other.query<{ server: string; command: string | null }>(
          `SELECT ${serverName} AS server, (SELECT command FROM information_schema.processlist WHERE id = ${id}) AS command`,
        );
        if (row?.server !== server) return true;
        return row.command !== null && row.command !== "Sleep";
      },
      end: async (other) => {
        if (this.#holdsLock && (await this.#lockHolder(other)) === id) await other.query(`KILL ${id}`);
      },
    };
  }

  /** TiDB gives 1 where it cannot tell. */
  async #lockHolder(session: SqlSession): Promise<string | undefined> {
    const [row] = await session.query<{ id: string | null }>(
      `SELECT CONCAT(IS_USED_LOCK(${lockName})) AS id`,
    );
    return this.server.flavor === "tidb" && row?.id === "1" ? undefined : (row?.id ?? undefined);
  }

  async run(sql: string): Promise<void> {
    await this.#query(sql);
  }

  async begin(): Promise<void> {
    const [lock] = await this.#query<{ taken: unknown }>(
      `SELECT GET_LOCK(${lockName}, ${lockTimeoutSeconds}) AS taken`,
    );
    if (Number(lock?.taken) !== 1) {
      const holder = await this.#lockHolder(this.session);
      throw anotherMove(holder && `KILL ${holder}`);
    }
    this.#holdsLock = true;
    await this.#dropStaging();
  }

  async #dropStaging(): Promise<void> {
    const rows = await this.#query<Record<string, string>>("SHOW TABLES");
    const names = rows.flatMap((row) => Object.values(row)).filter(isStaging);
    if (names.length > 0) await this.run(`DROP TABLE ${nameList(names)}`);
  }

  async tables(): Promise<TargetTable[]> {
    return (this.#existing = await readTables(this.#query));
  }

  async hasRows(name: string): Promise<boolean> {
    return (await this.#query(`SELECT 1 FROM ${backquoted(name)} LIMIT 1`)).length > 0;
  }

  design(tables: readonly Table[], context: DesignContext) {
    const taken = tables.find(({ name }) => isStaging(name));
    if (taken)
      throw new MoveStopped({ table: taken.name, reason: "a move keeps this name for itself. Rename it" });
    return designForMysql(tables, this.server, context);
  }

  async fill(loads: readonly Load[], load: (load: Load) => Promise<void>): Promise<void> {
    await this.run("SET autocommit = 0");
    for (const next of loads) await load(next);
  }

  write(load: Load, rows: Iterable<Row>): Promise<void> {
    return insertRows(this.#query, load, rows, this.opened.packetBytes);
  }

  read({ name, fields }: Load, onRow: (row: Row) => void): Promise<void> {
    const { connection } = this;
    const encodings = fields.map(({ type }) => (type.kind === "blob" ? "hex" : "utf8"));
    // A FLOAT is shown rounded to six digits, and a DOUBLE in full.
    const columns = fields.map((field) => backquoted(field.name) + (field.type.single ? " * 1e0" : ""));
    const sql = `SELECT ${columns.join(", ")} FROM ${backquoted(name)}`;
    return new Promise((resolve, reject) => {
      // A query with no callback is not told of a lost connection.
      connection.once("error", reject);
      connection
        .query({ sql, rowsAsArray: true, typeCast: false })
        .on("result", (row: (Buffer | null)[]) => {
          onRow(row.map((bytes, at) => (bytes === null ? null : bytes.toString(encodings[at]))));
        })
        .on("error", reject)
        .on("end", () => {
          connection.off("error", reject);
          resolve();
        });
    });
  }

  async prepareCommit(loads: readonly Load[]): Promise<void> {
    for (const load of loads) {
      for (const key of this.#existing.find(({ name }) => name === load.name)?.references ?? []) {
        await this.#checkReference(load, key, key.parent);
      }
      // The file was searched for orphans. But only integers are sure to match here wherever they do there.
      for (const key of isStaging(load.name) ? load.table.foreignKeys : []) {
        const parent = loads.find(({ table }) => table.name === key.parent);
        const mayDiffer = load.fields.some(
          ({ name, type }) => key.columns.includes(name) && type.kind !== "integer",
        );
        if (parent && mayDiffer) await this.#checkReference(load, key, parent.name);
      }
    }
  }

  async #checkReference({ name, table }: Load, key: Reference, parentOnServer: string): Promise<void> {
    const { columns, parent, parentColumns } = key;
    const values = columns.map((column) => `child.${backquoted(column)}`);
    const matches = parentColumns.map((column, at) => `parent.${backquoted(column)} = ${values[at] ?? ""}`);
    const [orphan] = await this.#query<{ value: unknown }>(
      `SELECT CONCAT_WS(', ', ${values.join()}) AS value FROM ${backquoted(name)} child
       WHERE ${values.map((value) => `${value} IS NOT NULL`).join(" AND ")}
         AND NOT EXISTS (SELECT 1 FROM ${backquoted(parentOnServer)} parent WHERE ${matches.join(" AND ")}) LIMIT 1`,
    );
    if (!orphan) return;
    const column = columns.join(", ");
    const row = `${column} = ${String(orphan.value)}`;
    throw new MoveStopped({ table: table.name, column, row, reason: `it refers to no row of ${parent}` });
  }

  async commit(loads: readonly Load[]): Promise<void> {
    await this.run("COMMIT");
    for (const load of loads) await this.#advanceIdentity(load);
    const renames = loads
      .filter(({ name }) => isStaging(name))
      .map(({ name, table }) => `${backquoted(name)} TO ${backquoted(table.name)}`);
    if (renames.length > 0) await this.run(`RENAME TABLE ${renames.join(", ")}`);
  }

  /** AUTO_INCREMENT passes the rows by itself, but not the ids of rows that were deleted. */
  async #advanceIdentity({ name, table, fields }: Load): Promise<void> {
    const field = fields.find(({ source }) =>
      table.columns.some((column) => column.identity && column.name === source),
    );
    if (!field) return;
    // Each of TiDB's servers may hold a range of ids from before the load. This makes them all take new ones.
    if (this.server.flavor === "tidb") await this.run(`ALTER TABLE ${backquoted(name)} AUTO_INCREMENT = 0`);
    if (table.lastId === 0n) return;
    const [behind] = await this.#query(
      `SELECT 1 FROM ${backquoted(name)} HAVING COALESCE(MAX(${backquoted(field.name)}), 0) < ${table.lastId.toString()}`,
    );
    if (behind)
      await this.run(`ALTER TABLE ${backquoted(name)} AUTO_INCREMENT = ${(table.lastId + 1n).toString()}`);
  }

  async close(): Promise<void> {
    // The rollback comes first, since DROP TABLE would commit.
    if (this.#holdsLock)
      await this.run("ROLLBACK")
        .then(() => this.#dropStaging())
        .catch(() => undefined);
    await this.session.close();
  }
}

function isStaging(name: string): boolean {
  return name.startsWith(stagingPrefix) && /^\d+$/.test(name.slice(stagingPrefix.length));
}
