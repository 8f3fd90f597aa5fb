// The contenders of failover.js that are pools in the writers' own process.
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { open } from "fairgate";
import { Pool } from "fairgate/pg";
import pg from "pg";
import { findConsole, stopProxy } from "../dist/postgres/proxy/control/control.js";

/** Callers are to stay queued for longer than a failover takes. */
const patient = { max: 10, acquireTimeoutMs: 30_000 };

const listOf = ({ relay, standby }) =>
  relay.url.replace("/appdb", `,127.0.0.1:${standby.port}/appdb?target_session_attrs=read-write`);

function ours(servers, options) {
  const pool = new Pool({ connectionString: listOf(servers), ...options });
  return { write: (sql) => pool.query(sql), end: () => pool.end() };
}

/** Each `start` gives `write` and `end`. The targets hold for those that are `judged`. */
export const pools = {
  "fairgate/pg": { judged: true, start: (servers) => ours(servers, patient) },
  "open(url)": {
    judged: true,
    async start(servers) {
      const db = await open(listOf(servers), patient);
      return { write: (sql) => db.run(sql), end: () => db.close() };
    },
  },
  "shared: true": {
    judged: true,
    start(servers) {
      const { write, end } = ours(servers, { ...patient, shared: true });
      return {
        write,
        async end() {
          await end();
          const found = await findConsole(listOf(servers));
          await stopProxy(listOf(servers));
          if (found) rmSync(found.host, { recursive: true, force: true });
        },
      };
    },
  },
  "fairgate/pg, default 5 s wait": { start: (servers) => ours(servers, { max: 10 }) },
  // It takes one host, so that address leads to the standby from the moment of promotion.
  "pg.Pool, its address moved": {
    start({ relay, standby }) {
      const pool = new pg.Pool({ connectionString: relay.url, max: 10 })
        .on("error", () => undefined)
        .on("connect", (client) => client.on("error", () => undefined));
      return {
        write: (sql) => pool.query(sql),
        promoted() {
          relay.pointAt(standby);
          relay.speak();
        },
        // Its `end` would wait for ever for a silent connection.
        end: () => void pool.end(),
      };
    },
  },
};

/** A caller whose write fails goes on with a new row, 100 ms later. */
export function startCallers({ write, end, promoted }, callers) {
  const writes = [];
  let [lastId, ended] = [0, undefined];
  async function call() {
    while (!ended) {
      const id = ++lastId;
      const error = await write(`INSERT INTO writes VALUES (${id})`).then(
        () => undefined,
        (caught) => caught,
      );
      if (!ended) writes.push({ id, error, at: performance.now() });
      if (error) await sleep(100);
    }
  }
  for (let left = callers; left > 0; left--) void call();
  return {
    writes,
    promoted,
    /** No caller is idle, so none was ended. */
    remove: () => (ended ??= Promise.resolve(end()).then(() => 0)),
  };
}
