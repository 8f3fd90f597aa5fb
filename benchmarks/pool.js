// fairgate/pg beside stock pg.Pool, each in a process of its own, on one throwaway PostgreSQL that asks for SCRAM.
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { median, whole } from "./figures.js";
import { withPostgres } from "./test-servers.js";

const libraries = { fairgate: "fairgate/pg", stock: "pg" };
const table = (head, rows) =>
  [head, head.map((_, index) => (index ? "--:" : "---")), ...rows]
    .map((cells) => `| ${cells.join(" | ")} |`)
    .join("\n");

/** Gives `work` a function that runs a job in a new worker. A worker that dies or hangs fails the row. */
async function withWorker(name, server, config, work) {
  const args = [libraries[name], JSON.stringify({ connectionString: server.url, max: 10, ...config })];
  const child = fork(join(import.meta.dirname, "pool-worker.js"), args, {
    execArgv: ["--expose-gc"],
    timeout: 120_000,
  });
  const exited = once(child, "exit");
  const died = exited.then(() => Promise.reject(new Error(`The ${name} worker crashed or hung.`)));
  const answer = async () => (await Promise.race([once(child, "message"), died]))[0].result;
  try {
    await answer();
    return await work((job, args) => child.send({ job, args }) && answer());
  } finally {
    child.kill();
    await exited;
  }
}

const withBoth = (server, work) =>
  withWorker("fairgate", server, {}, (fairgate) =>
    withWorker("stock", server, {}, (stock) => work({ fairgate, stock })),
  );

/** Short rounds that take turns, in three pairs of processes, so that the machine's and the compiler's moods fall on both. */
function rateRow(load, call, least) {
  const measure = async (server) => {
    await server.admin(
      "CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (1); GRANT ALL ON taken TO app",
    );
    const rates = { fairgate: [], stock: [] };
    const costs = { fairgate: [], stock: [] };
    for (let pair = 0; pair < 3; pair++) {
      await withBoth(server, async (workers) => {
        for (const run of Object.values(workers)) await run("rate", { call, ms: 1200 });
        for (let round = 0; round < 5; round++) {
          for (const name of (pair + round) % 2 ? ["stock", "fairgate"] : ["fairgate", "stock"]) {
            const { rate, cost } = await workers[name]("rate", { call, ms: 400 });
            rates[name].push(rate);
            costs[name].push(cost);
          }
        }
      });
    }
    const ratio = median(rates.fairgate.map((rate, round) => rate / rates.stock[round]));
    const measured = `${ratio.toFixed(2)}× (${whole(median(rates.fairgate))} against ${whole(median(rates.stock))})`;
    const rows = Object.entries(rates).map(([name, all]) => [
      name,
      ...[median(all), Math.min(...all), Math.max(...all)].map(whole),
    ]);
    const [mine, theirs] = Object.values(costs).map((all) => median(all).toFixed(1));
    return {
      checks: [
        { target: `${least}× stock's queries/s`, measured, met: ratio >= least },
        { target: "", measured: `${mine} µs of processor time for a query (stock: ${theirs} µs)` },
      ],
      details: table(["queries/s", "median", "slowest round", "fastest round"], rows),
    };
  };
  return { load, measure: () => withPostgres(measure) };
}

async function waiters(server) {
  const sizes = [1000, 10_000];
  const costs = {};
  await withBoth(server, async (workers) => {
    for (const [name, run] of Object.entries(workers)) {
      for (const [what, served] of [
        ["acquire", true],
        ["timeout", false],
      ]) {
        await run("waiters", { waiters: 10_000, served });
        const each = (costs[`${name}, per ${what}`] = []);
        for (const waiters of sizes) each.push(await run("waiters", { waiters, served }));
      }
    }
  });
  const flat = (what) => {
    const [few, many] = costs[`fairgate, per ${what}`];
    const measured = `${many.toFixed(1)} µs against ${few.toFixed(1)}`;
    return { target: `cost per ${what} within 1.5× of that at 1,000`, measured, met: many <= few * 1.5 };
  };
  const rows = Object.entries(costs).map(([name, each]) => [name, ...each.map((cost) => cost.toFixed(1))]);
  return {
    checks: [flat("acquire"), flat("timeout")],
    details: table(["processor time, µs", ...sizes.map((size) => `${whole(size)} waiters`)], rows),
  };
}

async function overload(server) {
  const contenders = {
    "fairgate, 500 ms deadline": ["fairgate", { acquireTimeoutMs: 500 }],
    "fairgate, defaults": ["fairgate", {}],
    "stock, 500 ms deadline": ["stock", { connectionTimeoutMillis: 500 }],
    "stock, defaults": ["stock", {}],
  };
  const results = [];
  for (const [name, config] of Object.values(contenders))
    results.push(await withWorker(name, server, config, (run) => run("overload", { seconds: 6 })));
  const [tuned, defaults] = results;
  const heap = ({ heap }) => heap.map((megabytes) => megabytes.toFixed(1)).join(", ");
  const after = ({ afterMs }) => (afterMs === null ? "over 5,500" : whole(afterMs));
  const rows = results.map((result, index) => [
    Object.keys(contenders)[index],
    ...[result.offered, result.served, result.unanswered, result.slowestMs].map(whole),
    heap(result),
    after(result),
  ]);
  const checks = (label, result, deadlineMs) => [
    {
      target: `${label}: the heap stops growing`,
      measured: `+${heap(result)} MB at 3 s and 6 s`,
      met: result.heap[1] < result.heap[0] * 1.2 + 1,
    },
    {
      target: `${label}: every answer within 200 ms of the deadline`,
      measured: `slowest ${whole(result.slowestMs)} ms`,
      met: result.unanswered === 0 && result.slowestMs < deadlineMs + 200,
    },
    {
      target: `${label}: normal a second after`,
      measured: `${after(result)} ms against ${whole(result.normalMs)}`,
      // A first-come-first-served backlog lasts as long as its deadline, so only a short one can meet this.
      met: deadlineMs < 1000 ? result.afterMs !== null && result.afterMs < result.normalMs * 2 : undefined,
    },
  ];
  const head = ["", "offered", "served", "unanswered at the end", "slowest answer, ms"];
  return {
    checks: [...checks("500 ms deadline", tuned, 500), ...checks("default 5 s", defaults, 5000)],
    details: table([...head, "heap growth at 3 s and 6 s, MB", "a query 1 s after, ms"], rows),
  };
}

async function restart(server) {
  const results = {};
  for (const name of Object.keys(libraries)) {
    results[name] = await withWorker(name, server, { max: 5 }, async (run) => {
      await run("startLoad");
      await server.stop();
      await sleep(2000);
      await server.start();
      return run("refilled");
    });
  }
  const { fairgate, stock } = results;
  const rows = Object.entries(results).map(([name, { connects, failures, refillMs }]) => [
    name,
    ...[connects, failures, refillMs].map(whole),
  ]);
  return {
    checks: [
      {
        target: "no crash or hang, and far under 150 connects",
        measured: `${fairgate.connects} against ${whole(stock.connects)}`,
        met: fairgate.connects <= 50,
      },
    ],
    details: table(["", "attempts to connect", "failed calls", "full again after, ms"], rows),
  };
}

export const poolRows = {
  "pool-query": rateRow('`pool.query("SELECT 1")`, 10 connections, 200 callers', "query", 0.95),
  "pool-errors": rateRow("`pool.query`, 5% failing on a constraint", "failing", 4),
  "pool-borrow": rateRow("`SELECT 1` by `connect()` and `release()`, leak tracking on", "borrow", 0.9),
  "pool-waits": { load: "10,000 waiters in the pool", measure: () => withPostgres(waiters) },
  "pool-flood": {
    load: "Ten times the load that PostgreSQL can serve",
    measure: () => withPostgres(overload),
  },
  "pool-outage": {
    load: "PostgreSQL is down for 2 s under load, pool of 5",
    measure: () => withPostgres(restart),
  },
};
