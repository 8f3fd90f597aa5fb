/** A move to PostgreSQL is one transaction, so a move that does not commit leaves nothing. */
import type pg from "pg";
import { codeOf } from "../../core/errors.js";
import type { Address } from "../../servers/address.js";
import { cannotRead } from "../../servers/failure.js";
import { connectPostgres, type PostgresSession } from "../../servers/postgres.js";
import { quoted, type Table } from "../model.js";
import { type Inquiry, type SilenceLimits, watchForSilence } from "../silence.js";
import {
  anotherMove,
  type DesignContext,
  type Load,
  lockTimeoutSeconds,
  type Row,
  type Target,
} from "../target.js";
import { type PostgresTable, readTables } from "./catalog.js";
import { copyIn, copyOut } from "./copy.js";
import { designForPostgres, type PostgresNames } from "./design.js";

/** All are local to the transaction, so none leaks through a pooler. */
const opening = `BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL client_encoding = 'UTF8'; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
  SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on; SET LOCAL row_security = off;
  SET LOCAL lock_timeout = '${lockTimeoutSeconds}s'; SET LOCAL synchronous_commit = on;
  SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout');
  SELECT set_config(name, '10', true) FROM pg_settings
    WHERE name IN ('tcp_keepalives_idle', 'tcp_keepalives_interval');
  SELECT pg_backend_pid() AS pid, now()::text AS began, current_schema() AS schema,
    has_schema_privilege(current_schema(), 'CREATE') AS "canCreate",
    (SELECT json_agg(word) FROM pg_get_keywords() WHERE catcode IN ('R', 'T')) AS reserved`;

/** The server then drops an index half built when its client is killed. It takes version 14, and is refused on Windows. */
const checkClient = `DO $$ BEGIN SET LOCAL client_connection_check_interval = '1s';
  EXCEPTION WHEN undefined_object OR invalid_parameter_value THEN NULL; END $$`;

/** "fair" and "move" in ASCII. */
const lock = "SELECT pg_advisory_xact_lock(x'66616972'::int, x'6d6f7665'::int)";
const lockHolder = `SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
  AND (classid, objid) = (x'66616972'::int, x'6d6f7665'::int)
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;

interface Opened {
  pid: number;
  began: string;
  schema: string | null;
  canCreate: boolean;
  reserved: string[];
}

/** Behind a pooler the backend is the move's only while its transaction lasts, so that is what is looked for. */
function inquiryAbout(
  { link }: PostgresSession,
  { pid, began }: Opened,
  connect: Inquiry["connect"],
): Inquiry {
  const backend = `FROM pg_stat_activity WHERE pid = ${pid}`;
  const isOurs = `xact_start = '${began}'`;
  return {
    traffic: () => link.progress + link.unansweredBytes,
    connect,
    async isWorking(other) {
      // A standby knows nothing of it, and a server may hide what a backend does.
      const [row] = await other.query<{ working: boolean }>(
        `SELECT pg_is_in_recovery() OR EXISTS (SELECT ${backend} AND (coalesce(state, 'disabled') = 'disabled'
           OR ${isOurs} AND wait_event_type IS DISTINCT FROM 'Client')) AS working`,
      );
      return row?.working !== false;
    },
    end: (other) => other.query(`SELECT pg_terminate_backend(pid) ${backend} AND ${isOurs}`),
  };
}

export async function postgresTarget(address: Address, limits: SilenceLimits): Promise<Target> {
  const connect = () => connectPostgres(address, limits.answerMs, "fairgate move");
  const session = await connect();
  try {
    const [server] = await session.query<Opened>(opening);
    if (!server?.schema) throw new Error("no schema on its search_path exists");
    await session.query(checkClient);
    watchForSilence(session.client.connection.stream, inquiryAbout(session, server, connect), limits);
    const { schema, canCreate, reserved } = server;
    const cannotCreate = canCreate
      ? undefined
      : `${session.user} may not create tables in the schema ${schema}`;
    return new PostgresTarget(session, { schema, reserved: new Set(reserved) }, cannotCreate);
  } catch (error) {
    await session.close();
    throw cannotRead(address, error);
  }
}

class PostgresTarget implements Target {
  readonly dialect = "postgres";
  readonly #client: pg.Client;
  #existing: PostgresTable[] = [];

  constructor(
    readonly session: PostgresSession,
    readonly names: PostgresNames,
    readonly cannotCreate: string | undefined,
  ) {
    this.#client = session.client;
  }

  #qualified(table: string): string {
    return `${quoted(this.names.schema)}.${quoted(table)}`;
  }

  async begin(): Promise<void> {
    await this.run(lock).catch(async (error: unknown) => {
      if (codeOf(error) !== "55P03") throw error;
      const [holder] = await this.session.query<{ pid: number }>(`ROLLBACK; ${lockHolder}`);
      throw anotherMove(holder && `SELECT pg_terminate_backend(${holder.pid})`);
    });
  }

  async tables(): Promise<PostgresTable[]> {
    return (this.#existing = await readTables(this.#client, this.names.schema));
  }

  async hasRows(name: string): Promise<boolean> {
    return (await this.#client.query(`SELECT FROM ${this.#qualified(name)} LIMIT 1`)).rows.length > 0;
  }

  design(tables: readonly Table[], context: DesignContext) {
    return designForPostgres(tables, this.names, context);
  }

  async run(sql: string): Promise<void> {
    await this.#client.query(sql);
  }

  /** Parents go first. A key that closes a cycle is deferred for the load, and then put back as it was. */
  async fill(loads: readonly Load[], load: (load: Load) => Promise<void>): Promise<void> {
    const order: Load[] = [];
    const entered = new Set<Load>();
    const cyclic: string[] = [];
    const visit = (child: Load) => {
      entered.add(child);
      for (const key of this.#existing.find(({ name }) => name === child.name)?.references ?? []) {
        const parent = loads.find(({ name }) => name === key.parent);
        if (!parent || parent === child) continue;
        if (!entered.has(parent)) visit(parent);
        else if (!order.includes(parent) && !key.deferrable)
          cyclic.push(`ALTER TABLE ${this.#qualified(child.name)} ALTER CONSTRAINT ${quoted(key.name)}`);
      }
      order.push(child);
    };
    for (const next of loads) if (!entered.has(next)) visit(next);

    await this.run(
      `LOCK ${loads.map(({ name }) => this.#qualified(name)).join(", ")} IN SHARE ROW EXCLUSIVE MODE`,
    );
    for (const alter of cyclic) await this.run(`${alter} DEFERRABLE`);
    await this.run("SET CONSTRAINTS ALL DEFERRED");
    for (const next of order) await load(next);
    await this.run("SET CONSTRAINTS ALL IMMEDIATE");
    for (const alter of cyclic) await this.run(`${alter} NOT DEFERRABLE`);
  }

  write({ name, fields }: Load, rows: Iterable<Row>): Promise<void> {
    return copyIn(
      this.#client,
      this.#qualified(name),
      fields.filter(({ computed }) => !computed),
      rows,
      !this.#existing.some((table) => table.name === name),
    );
  }

  read({ name, fields }: Load, onRow: (row: Row) => void): Promise<void> {
    return copyOut(this.#client, this.#qualified(name), fields, onRow);
  }

  async prepareCommit(loads: readonly Load[]): Promise<void> {
    for (const load of loads) {
      await this.#advanceSequences(load);
      await this.run(`ANALYZE ${this.#qualified(load.name)}`);
    }
  }

  commit(): Promise<void> {
    return this.run("COMMIT");
  }

  /** A sequence never goes back. */
  async #advanceSequences({ name, fields, table }: Load): Promise<void> {
    const on = this.#qualified(name);
    const { rows } = await this.#client.query<{ column: string; sequence: string | null }>(
      // The second finds a sequence that a default uses, and the column does not own.
      `SELECT a.attname AS "column", coalesce(pg_get_serial_sequence($1, a.attname), (
         SELECT min(s.seqrelid::regclass::text) FROM pg_attrdef d
         JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid AND refclassid = 'pg_class'::regclass
         JOIN pg_sequence s ON s.seqrelid = refobjid WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum)) AS sequence
       FROM pg_attribute a WHERE a.attrelid = $1::regclass AND a.attnum > 0 AND NOT a.attisdropped`,
      [on],
    );
    for (const { column, sequence } of rows) {
      const field = fields.find((candidate) => candidate.name === column);
      if (sequence === null || field?.type.kind !== "integer") continue;
      const isRowid = table.columns.some((own) => own.identity && own.name === field.source);
      await this.#client.query(
        `SELECT setval(seqrelid, least(highest, seqmax))
         FROM pg_sequence, ${sequence} state, (SELECT greatest(max(${quoted(column)}), $2::bigint) AS highest FROM ${on}) m
         WHERE seqrelid = $1::regclass AND seqincrement > 0 AND highest >= state.last_value`,
        [sequence, isRowid ? table.lastId.toString() : "0"],
      );
    }
  }

  close(): Promise<void> {
    return this.session.close();
  }
}
