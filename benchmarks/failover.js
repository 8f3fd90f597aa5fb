// 100 clients write through a pooler or a pool while the primary fails, and its synchronous standby is promoted.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isOverload } from "fairgate";
import pg from "pg";
import { count } from "../dist/bench/page/numbers.js";
import { pools, startCallers } from "./failover-pools.js";
import { startOurs } from "./proxy.js";
import { importSupport } from "./test-servers.js";

const [writers, idlers] = [100, 20];
const promoteAfterMs = 2000;
/** From the fault. */
const giveUpAfterMs = 20_000;
const settings = { default_pool_size: 10, max_client_conn: 500 };

/** PgBouncer follows no primary, so a script names the new one in its file at the promotion, and runs `commands`. */
const peers = {
  killed: {
    "PgBouncer, RELOAD": { commands: ["RELOAD"] },
    "PgBouncer, RELOAD, `server_login_retry = 0`": {
      commands: ["RELOAD"],
      tuning: { server_login_retry: 0 },
    },
  },
  silenced: {
    "PgBouncer, RELOAD": { commands: ["RELOAD"] },
    "PgBouncer, RELOAD, KILL, RESUME": { commands: ["RELOAD", "KILL appdb", "RESUME appdb"] },
  },
};

export const failoverRows = Object.fromEntries(
  Object.keys(peers).flatMap((fault) => [
    [
      `failover-${fault}`,
      { load: `proxy: ${writers} writers, the primary ${fault}`, measure: () => compare(fault) },
    ],
    [
      `failover-pool-${fault}`,
      { load: `pools: ${writers} writers, the primary ${fault}`, measure: () => comparePools(fault) },
    ],
  ]),
);

async function compare(fault) {
  const results = { fairgate: await run(fault, throughPooler()) };
  for (const [name, peer] of Object.entries(peers[fault]))
    results[name] = await run(fault, throughPooler(peer));
  return report(results, ["fairgate"]);
}

async function comparePools(fault) {
  const results = {};
  for (const [name, { start }] of Object.entries(pools))
    results[name] = await run(fault, async (servers, keep) =>
      keep(startCallers(await start(servers), writers)),
    );
  return report(
    results,
    Object.keys(pools).filter((name) => pools[name].judged),
  );
}

/** The targets are for the worst of those `judged`. */
function report(results, judged) {
  const worst = (field) => Math.max(...judged.map((name) => results[name][field] ?? Infinity));
  const fields = ["resumedMs", "knownDeadMs", "dropped", "twice", "misreported"];
  const [resumedMs, knownDeadMs, dropped, twice, misreported] = fields.map(worst);
  const time = (ms) => (!Number.isFinite(ms) ? `not in ${giveUpAfterMs / 1000} s` : `${count(ms)} ms`);
  const lines = Object.entries(results).map(
    ([name, it]) =>
      `| ${[name, time(it.knownDeadMs), time(it.resumedMs), it.inFlight, it.dropped, it.twice, it.misreported, count(it.acknowledged)].join(" | ")} |`,
  );
  return {
    checks: [
      { target: "writes resume within 1 s", measured: time(resumedMs), met: resumedMs <= 1000 },
      { target: "known dead within 15 s", measured: time(knownDeadMs), met: knownDeadMs <= 15_000 },
      { target: "no idle or queued client ended", measured: String(dropped), met: dropped === 0 },
      {
        target: "none run twice or misreported",
        measured: String(twice + misreported),
        met: twice + misreported === 0,
      },
    ],
    details: [
      "| | Known dead | Writes resume | Ended in flight | Ended idle or queued | Run twice | Misreported | Writes |",
      "| --- | --- | --- | --- | --- | --- | --- | --- |",
      ...lines,
    ].join("\n"),
  };
}

/** With `commands` the pooler is PgBouncer. */
function throughPooler({ commands, tuning } = {}) {
  return async ({ relay, standby }, keep) => {
    const { startPgBouncer } = await importSupport("pgbouncer");
    const peer = await keep(startPgBouncer(relay, { ...settings, ...tuning }));
    const hosts = `host=127.0.0.1,127.0.0.1 port=${relay.port},${standby.port} target_session_attrs=read-write`;
    const pooler = commands ? peer : await keep(startOurs(peer, `[databases]\nappdb = ${hosts}\n`));
    async function repoint() {
      const ini = join(peer.folder, "pgbouncer.ini");
      writeFileSync(ini, readFileSync(ini, "utf8").replace(`port=${relay.port}`, `port=${standby.port}`));
      for (const command of commands) await peer.admin(command);
    }
    return { ...(await keep(startLoad(pooler.url))), promoted: commands && repoint };
  };
}

/** `start` gives the load: its `writes`, `remove`, and what an operator does once the standby is `promoted`. */
async function run(fault, start) {
  const { makeSynchronous, promote, startPair } = await importSupport("standby");
  const { startRelay } = await importSupport("relay");
  const started = [];
  const keep = async (starting) => started[started.push(await starting) - 1];
  try {
    const { primary, standby } = await keep(startPair());
    await primary.admin("SET ROLE app; CREATE TABLE writes (id int)");
    await makeSynchronous(primary);
    const relay = await keep(startRelay(primary));
    const load = await start({ relay, standby }, keep);
    await sleep(1500);

    relay.steps.splice(0, relay.steps.length - 5000);
    const failedAt = performance.now();
    if (fault === "killed") await primary.kill();
    else relay.silence();
    await sleep(promoteAfterMs);
    await promote(standby);
    const promotedAt = performance.now();
    await load.promoted?.();
    const resumedAt = () => load.writes.find(({ at, error }) => !error && at > promotedAt)?.at;
    while (!resumedAt() && performance.now() - failedAt < giveUpAfterMs) await sleep(100);
    await sleep(1000);
    const idleEnded = await load.remove();

    // A caller's own deadline in the queue says nothing of the server.
    const knownDeadAt = load.writes.find(({ error }) => error && !isOverload(error))?.at;
    return {
      knownDeadMs: knownDeadAt && knownDeadAt - failedAt,
      resumedMs: resumedAt() && Math.max(resumedAt() - Math.max(promotedAt, knownDeadAt ?? 0), 0),
      ...judge(load.writes, idleEnded, relay.steps, await standby.admin("SELECT id FROM writes")),
    };
  } finally {
    for (const each of started.reverse()) await each.remove();
  }
}

/** Compares what each client was told with what reached the old primary, and with what the new one holds. */
function judge(writes, idleEnded, steps, rows) {
  const stored = new Set(rows.map(({ id }) => id));
  const sent = new Set(steps.map(({ text }) => Number(/VALUES \((\d+)\)/.exec(text)?.[1])));
  const failed = writes.filter(({ error }) => error);
  const inFlight = failed.filter(({ id }) => sent.has(id)).length;
  // With no `outcome`, an error that ends the connection says nothing. Any other says that the write failed.
  const saysFailed = ({ outcome, severity }) => (outcome ? outcome !== "unknown" : severity === "ERROR");
  const isMisreported = ({ id, error }) => (error ? saysFailed(error) && stored.has(id) : !stored.has(id));
  return {
    inFlight,
    dropped: failed.length - inFlight + idleEnded,
    twice: rows.length - stored.size,
    misreported: writes.filter(isMisreported).length,
    acknowledged: writes.length - failed.length,
  };
}

/** A writer that is ended logs in again, and goes on with a new row. */
async function startLoad(url) {
  const writes = [];
  const clients = new Set();
  let [lastId, idleEnded, stopped] = [0, 0, false];
  async function connect() {
    const client = new pg.Client(url).on("error", () => undefined);
    clients.add(client);
    await client.connect();
    return client;
  }
  async function write(client) {
    while (!stopped) {
      client ??= await connect().catch(() => sleep(100));
      if (!client) continue;
      const id = ++lastId;
      const error = await client.query(`INSERT INTO writes VALUES (${id})`).then(
        () => undefined,
        (caught) => caught,
      );
      if (!stopped) writes.push({ id, error, at: performance.now() });
      if (error) client = undefined;
    }
  }
  const all = await Promise.all(Array.from({ length: writers + idlers }, connect));
  for (const client of all.splice(writers)) client.once("end", () => (idleEnded += stopped ? 0 : 1));
  const writing = all.map(write);
  return {
    writes,
    /** Gives how many of the idle clients were ended. */
    async remove() {
      stopped = true;
      for (const client of clients) client.connection.stream.destroy();
      await Promise.all(writing);
      return idleEnded;
    },
  };
}
