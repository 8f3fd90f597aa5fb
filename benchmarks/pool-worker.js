// One contender of benchmarks/pool.js, in a process of its own: `pool-worker.js LIBRARY CONFIG`.
import { setTimeout as sleep } from "node:timers/promises";

const { Pool, Client } = await import(process.argv[2]);
const config = JSON.parse(process.argv[3]);
let connects = 0;
class CountingClient extends Client {
  connect(...args) {
    connects++;
    return super.connect(...args);
  }
}
// Stock's pool ends the process unless it and its clients have a listener.
const newPool = (more) =>
  new Pool({ ...config, Client: CountingClient, ...more })
    .on("error", () => undefined)
    .on("connect", (client) => client.on("error", () => undefined));
const pool = newPool();
const times = (count, work) => Promise.all(Array.from({ length: count }, work));

const calls = {
  query: () => pool.query("SELECT 1"),
  failing: (index) =>
    index % 20
      ? pool.query("SELECT 1")
      : pool.query("INSERT INTO taken VALUES (1)").catch((error) => {
          if (error.code !== "23505") throw error;
        }),
  async borrow() {
    const client = await pool.connect();
    try {
      await client.query("SELECT 1");
    } finally {
      client.release();
    }
  },
};

function heapMegabytes() {
  globalThis.gc();
  return process.memoryUsage().heapUsed / 2 ** 20;
}

async function cpuMicroseconds(work) {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

let stopLoad;

const jobs = {
  /** Queries a second from 200 callers, each of which waits for its answer, and the processor time for each. */
  async rate({ call, ms }) {
    const began = performance.now();
    let count = 0;
    const spent = await cpuMicroseconds(() =>
      times(200, async () => {
        while (performance.now() - began < ms) await calls[call](count++);
      }),
    );
    return { rate: (count * 1000) / (performance.now() - began), cost: spent / count };
  },

  /** Processor time for each of `waiters`, queued behind one holder, who are served or who time out. */
  async waiters({ waiters, served }) {
    const one = newPool({ max: 1, connectionTimeoutMillis: served ? 60_000 : 100 });
    const rounds = 20_000 / waiters;
    let spent = 0;
    for (let round = 0; round < rounds; round++) {
      const holder = await one.connect();
      spent += await cpuMicroseconds(async () => {
        const all = times(waiters, () =>
          served ? one.connect().then((client) => client.release()) : one.connect().catch(() => undefined),
        );
        if (served) holder.release();
        await all;
      });
      if (!served) holder.release();
    }
    await one.end();
    return spent / (rounds * waiters);
  },

  /** Callers arrive at a fixed rate, whether or not the earlier ones have an answer. */
  async overload({ seconds }) {
    const timed = async () => {
      const began = performance.now();
      const ok = await pool.query("SELECT pg_sleep(0.02)").then(Boolean, () => false);
      return { ok, ms: performance.now() - began };
    };
    await times(config.max, timed);
    const normalMs = (await timed()).ms;
    const perMs = (10 * config.max) / normalMs;
    const result = { normalMs, offered: 0, served: 0, slowestMs: 0, heap: [] };
    let unanswered = 0;
    const baseline = heapMegabytes();
    const began = performance.now();
    for (const until of [seconds * 500, seconds * 1000]) {
      for (; performance.now() - began < until; await sleep(1)) {
        for (; result.offered < (performance.now() - began) * perMs; result.offered++) {
          unanswered++;
          void timed().then(({ ok, ms }) => {
            unanswered--;
            if (ok) result.served++;
            result.slowestMs = Math.max(result.slowestMs, ms);
          });
        }
      }
      result.heap.push(heapMegabytes() - baseline);
    }
    await sleep(1000);
    const probe = await Promise.race([timed(), sleep(5500)]);
    return { ...result, afterMs: probe?.ok ? probe.ms : null, unanswered };
  },

  /** 50 callers, each of which tries again 50 ms after a failure, until `refilled`. */
  async startLoad() {
    let [running, failures] = [true, 0];
    const callers = times(50, async () => {
      while (running) await pool.query("SELECT pg_sleep(0.005)").catch(() => sleep(50, failures++));
    });
    await sleep(500);
    connects = 0;
    stopLoad = async () => {
      running = false;
      await callers;
      return failures;
    };
  },

  async refilled() {
    const began = performance.now();
    const backends = "SELECT count(*)::int FROM pg_stat_activity WHERE usename = current_user";
    while ((await pool.query(backends).catch(() => undefined))?.rows[0].count !== config.max) await sleep(10);
    const refillMs = performance.now() - began;
    return { refillMs, failures: await stopLoad(), connects };
  },
};

process.on("message", async ({ job, args }) => process.send({ result: await jobs[job](args) }));
process.on("disconnect", () => process.exit());
process.send({});
