/** What a case is given: a file with the table `t (v)`, and connections to it, each in a process of its own. */
import Stock from "better-sqlite3";
import { dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { isGone } from "../support/brokers.js";
import { failureOf, untilWaiting } from "../support/databases.js";
import { until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import type { Way } from "./drivers.js";
import { type Peer, type Pool, startPeer } from "./peers.js";

/** "wal" and "delete" are kept. "default" is a file in "delete" mode, which a loader is free to switch. */
export type Journal = "wal" | "delete" | "default";

interface Options {
  file?: string;
  /** In ms. `null` leaves the default. */
  timeout?: number | null;
  readOnly?: boolean;
  wal?: unknown;
  begin?: unknown;
  variables?: Record<string, string>;
}

/** Longer than a test may take, so a wait that should not have begun fails the test. */
const forEver = 600_000;

export function sceneFor(pool: Pool, way: Way, journal: Journal) {
  const file = scratchFile();
  const taken: [Way, Peer][] = [];
  let names = 0;
  onTestFinished(async () => {
    const written = taken.map(([each, peer]) =>
      each === "no library" ? (peer.stderr(), "") : peer.stderr(),
    );
    await Promise.all(taken.map(([each, peer]) => pool.give(each, peer)));
    expect(written.join(""), "stderr").toBe("");
  });

  function create(name: string, script = "CREATE TABLE t (v)", mode = journal) {
    const path = join(dirname(file), name);
    const db = new Stock(path);
    db.exec(
      `PRAGMA synchronous = OFF; ${mode === "wal" ? "PRAGMA journal_mode = WAL;" : ""} ${script}`,
    ).close();
    return path;
  }

  async function open(peer: Peer, { file: path = file, timeout = forEver, variables, ...options }: Options) {
    const name = `db${names++}`;
    await peer.ask("variables", { ...(journal === "delete" && { FAIRGATE_WAL: "0" }), ...variables });
    await peer.ask("open", name, path, { ...options, timeout: timeout ?? undefined });
    const ask = (operation: string, ...args: unknown[]) => peer.ask(operation, name, ...args);
    /** Runs each in turn, and gives the rows of the last. */
    const sql = async (...texts: string[]) => {
      let rows;
      for (const text of texts) rows = await ask("sql", text);
      return rows;
    };
    return {
      peer,
      pid: peer.pid,
      ask,
      sql,
      fails: (...texts: string[]) => failureOf(sql(...texts)),
      insert: (value: string | number) => sql(`INSERT INTO t VALUES ('${value}')`),
      values: async () => (await sql("SELECT v FROM t ORDER BY rowid")).flat(),
      pragma: async (pragma: string) => (await sql(`PRAGMA ${pragma}`))[0][0],
      /** Another connection of the same thread. */
      sibling: (others: Options = {}) => open(peer, others),
      async signal(signal: "SIGSTOP" | "SIGCONT" | "SIGKILL") {
        peer.spent = signal !== "SIGCONT";
        process.kill(peer.pid, signal);
        if (signal === "SIGKILL") await until(() => isGone(peer.pid));
      },
    };
  }

  async function connectTo(each: Way, starting: Promise<Peer>, options: Options) {
    const peer = await starting;
    taken.push([each, peer]);
    return open(peer, options);
  }

  const status = () => brokerStatus(file);
  create("test.db");
  return {
    driver: pool.driver,
    way,
    journal,
    file,
    folder: dirname(file),
    create,
    status,
    connect: (options: Options = {}) => connectTo(way, pool.take(way), options),
    /** In a process that no other case has used or will use, and that starts with these variables. */
    connectAnew(options: Options = {}, variables = {}) {
      const starting = startPeer(pool.driver, way, variables).then((peer) =>
        Object.assign(peer, { spent: true }),
      );
      return connectTo(way, starting, options);
    },
    /** A connection of the stock driver. */
    outsider: (options: Options = {}) => connectTo("stock", pool.take("stock"), options),
    holder: async () => (await status()).holder?.pid ?? null,
    untilWaiting: (count: number) => untilWaiting(file, count),
  };
}

export type Scene = ReturnType<typeof sceneFor>;
