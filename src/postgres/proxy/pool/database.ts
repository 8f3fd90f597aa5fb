import type { DatabaseEntry } from "../config/entries.js";

/** The counters behind SHOW STATS. */
export class Traffic {
  transactions = 0;
  queries = 0;
  receivedBytes = 0;
  sentBytes = 0;
  transactionMs = 0;
  queryMs = 0;
  waits = 0;
  waitMs = 0;
  logins = 0;
  /** These three count only named statements that follow their client. */
  clientParses = 0;
  serverParses = 0;
  binds = 0;
}

/** A name that clients ask for, and the server behind it. */
export class Database {
  readonly name: string;
  entry: DatabaseEntry;
  paused = false;
  disabled = false;
  readonly traffic = new Traffic();
  /** The counters at the ends of the last two periods, for averages. */
  marks: readonly { time: number; traffic: Traffic }[];

  constructor(name: string, entry: DatabaseEntry, time: number) {
    this.name = name;
    this.entry = entry;
    this.marks = [{ time, traffic: new Traffic() }];
  }

  /** The first host's. */
  get port(): number {
    return [this.entry.port ?? 5432].flat()[0] ?? 5432;
  }

  get dbname(): string {
    return this.entry.dbname ?? this.name;
  }

  /** What a new backend is started with. */
  get parameters(): Record<string, string | undefined> {
    const { client_encoding, datestyle, timezone, application_name, options } = this.entry;
    return { database: this.dbname, client_encoding, datestyle, timezone, application_name, options };
  }

  /** Differs when backends that are open no longer fit. */
  get identity(): string {
    const { host, port = 5432, target_session_attrs, user, password, connect_query } = this.entry;
    return JSON.stringify([host, port, target_session_attrs, user, password, connect_query, this.parameters]);
  }

  endPeriod(time: number): void {
    this.marks = [...this.marks.slice(-1), { time, traffic: Object.assign(new Traffic(), this.traffic) }];
  }
}
