/** SHOW STATS and its relatives. Times are in microseconds, and averages cover the last whole `stats_period`. */
import { now } from "../../../core/alarm.js";
import type { Database, Traffic } from "../pool/database.js";
import type { View } from "../view.js";
import { type Column, numeric, table, text } from "./table.js";

/** One counter. PgBouncer has several names for some, and `name` stands where no other is given. */
interface Figure {
  readonly key: keyof Traffic;
  readonly name: string;
  /** It is a time in milliseconds, and its average is for each one of these. */
  readonly per?: keyof Traffic;
  readonly inStats?: readonly [total: string, average: string];
  readonly inAverages?: string;
  readonly inTotals?: string;
}

/** Those of PgBouncer 1.18, which keep their places. */
const first: readonly Figure[] = [
  { key: "transactions", name: "xact_count" },
  { key: "queries", name: "query_count" },
  { key: "receivedBytes", name: "bytes_received", inStats: ["received", "recv"], inTotals: "client_bytes" },
  { key: "sentBytes", name: "bytes_sent", inStats: ["sent", "sent"], inTotals: "server_bytes" },
  { key: "transactionMs", name: "xact_time", per: "transactions" },
  { key: "queryMs", name: "query_time", per: "queries" },
  { key: "waitMs", name: "wait_time", per: "waits" },
];

const later: readonly Figure[] = [
  { key: "waits", name: "server_assignment_count" },
  prepared("clientParses", "client_parse_count"),
  prepared("serverParses", "server_parse_count"),
  prepared("binds", "bind_count"),
  { key: "logins", name: "client_login_count", inAverages: "avg_client_login_count" },
];

function prepared(key: keyof Traffic, name: string): Figure {
  return { key, name, inAverages: `avg_${name}`, inTotals: `ps_${name}` };
}

function total(databases: readonly Database[], { key, per }: Figure): number {
  return databases.reduce((sum, { traffic }) => sum + traffic[key], 0) * (per ? 1000 : 1);
}

function perSecond(databases: readonly Database[], key: keyof Traffic): number {
  let sum = 0;
  for (const { marks, traffic } of databases) {
    const [from, to = { time: now(), traffic }] = marks;
    if (from) sum += (1000 * (to.traffic[key] - from.traffic[key])) / Math.max(to.time - from.time, 1);
  }
  return sum;
}

function average(databases: readonly Database[], { key, per }: Figure): number {
  const rate = perSecond(databases, key);
  return per ? (1000 * rate) / (perSecond(databases, per) || Infinity) : rate;
}

/** For the log. */
export function describeAverages(databases: readonly Database[]): string {
  const units = ["xacts/s", "queries/s", "B/s in", "B/s out", "µs a transaction", "µs a query", "µs a wait"];
  return first.map((figure, at) => `${Math.round(average(databases, figure))} ${units[at] ?? ""}`).join(", ");
}

type Named = readonly [string, Column<Database>];

function column(name: string, measure: typeof total, figure: Figure): Named {
  return [name, numeric((database) => measure([database], figure))];
}

function byDatabase({ pools }: View, columns: readonly Named[]): Buffer[] {
  return table(pools.listed, { database: text(({ name }) => name), ...Object.fromEntries(columns) });
}

export function showStats(view: View): Buffer[] {
  const both = (figures: readonly Figure[]): Named[] => [
    ...figures.map((it) => column(`total_${it.inStats?.[0] ?? it.name}`, total, it)),
    ...figures.map((it) => column(`avg_${it.inStats?.[1] ?? it.name}`, average, it)),
  ];
  // PgBouncer dropped this one in 1.8, and Debian's exporter still needs it.
  const requests: Named = ["total_requests", numeric(({ traffic }) => traffic.queries)];
  return byDatabase(view, [...both(first), requests, ...both(later)]);
}

export function showStatsTotals(view: View): Buffer[] {
  const columns = [...first, ...later].map((it) => column(it.name, total, it));
  return byDatabase(view, columns);
}

export function showStatsAverages(view: View): Buffer[] {
  const columns = [...first, ...later].map((it) => column(it.inAverages ?? it.name, average, it));
  return byDatabase(view, columns);
}

export function showTotals({ pools: { listed } }: View): Buffer[] {
  const rows = [first, later].flatMap((figures) => [
    ...figures.map((it) => [`total_${it.inTotals ?? it.name}`, total(listed, it)] as const),
    ...figures.map((it) => [`avg_${it.inTotals ?? it.name}`, average(listed, it)] as const),
  ]);
  return table(rows, { name: text(([name]) => name), value: numeric(([, value]) => value) });
}
