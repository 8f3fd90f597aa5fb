// `fairgate proxy` beside PgBouncer, each with 10 backends, in front of one server. They take turns, and medians are given.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { count } from "../dist/bench/page/numbers.js";
import { median } from "./figures.js";
import { listenerLoad, measureListeners } from "./listeners.js";
import { measureRun, pgbench } from "./pgbench.js";
import { importSupport, withPostgres } from "./test-servers.js";

const seconds = 4;
const noLibrary = "fairgate with no library";
const idleClients = 10_000;
const settings = {
  pool_mode: "transaction",
  default_pool_size: 10,
  max_client_conn: idleClients + 10,
  listen_backlog: 4096,
};

const comparisons = {
  "proxy-select": {
    load: "`pgbench -S`, 1,000 clients",
    flags: "-S -c 1000",
    peer: 0.9,
    rounds: 5,
    bare: true,
  },
  "proxy-one": { load: "`pgbench -S`, one client", flags: "-S -c 1" },
  "proxy-tpcb": {
    load: "pgbench's TPC-B, 200 clients",
    flags: "-c 200",
    peer: 1,
    direct: 1,
    queries: 7,
    rounds: 5,
    bare: true,
  },
  "proxy-connect": {
    load: "`pgbench -S -C`, 10 clients, SCRAM",
    flags: "-S -C -c 10",
    peer: 0.7,
    direct: 10,
    auth: "scram-sha-256",
  },
  "proxy-connect-md5": {
    load: "`pgbench -S -C`, 10 clients, md5",
    flags: "-S -C -c 10",
    peer: 0.7,
    direct: 10,
  },
};

export const proxyRows = {
  ...Object.fromEntries(
    Object.entries(comparisons).map(([name, row]) => [
      name,
      { load: `proxy: ${row.load}`, measure: () => compare(row) },
    ]),
  ),
  "proxy-idle": {
    load: `proxy: ${count(idleClients)} idle clients`,
    measure: () => withPoolers("md5", measureIdle),
  },
  "proxy-listen": {
    load: `proxy: ${listenerLoad}, all on one channel`,
    measure: () => withPoolers("md5", (all) => measureListeners(all, 1), 1050),
  },
  "proxy-listen-own": {
    load: `proxy: ${listenerLoad}, each on its own channel`,
    measure: () => withPoolers("md5", (all) => measureListeners(all, 1000), 1050),
  },
};

/** The server and both poolers ask for a password in the same way. */
function withPoolers(auth_type, work, max_connections = 450) {
  const serverSettings = {
    max_connections,
    shared_buffers: "256MB",
    fsync: "on",
    password_encryption: auth_type,
  };
  return withPostgres(
    async (server) => {
      const { pgbouncerProgram, startPgBouncer } = await importSupport("pgbouncer");
      if (!pgbouncerProgram)
        throw new Error("PgBouncer is not installed. To install it: sudo scripts/install-test-tools.sh");
      const peer = await startPgBouncer(server, { ...settings, auth_type });
      const started = [];
      const start = async (env) => started[started.push(await startOurs(peer, "", env)) - 1];
      try {
        return await work({ server, peer, ours: await start(), start });
      } finally {
        for (const proxy of started) await proxy.remove();
        await peer.remove();
      }
    },
    { settings: serverSettings, hba: `host all all 127.0.0.1/32 ${auth_type}` },
  );
}

/** It runs PgBouncer's own config file, on another port, with `more` at its end. */
export async function startOurs(peer, more = "", env = {}) {
  const port = await (await importSupport("servers")).freePort();
  const ini = join(peer.folder, "fairgate.ini");
  writeFileSync(
    ini,
    `${readFileSync(join(peer.folder, "pgbouncer.ini"), "utf8")}listen_port = ${port}\n${more}`,
  );
  const main = join(import.meta.dirname, "../dist/cli/main.js");
  const child = spawn(process.execPath, [main, "proxy", ini], {
    stdio: ["ignore", "ignore", "pipe"],
    env: { ...process.env, ...env },
  });
  const exited = once(child, "exit");
  const [greeting] = await Promise.race([once(child.stderr, "data"), exited]);
  if (!String(greeting).includes("listening on")) throw new Error(`The proxy did not start: ${greeting}`);
  child.stderr.resume();
  return {
    pid: child.pid,
    url: peer.url.replace(String(peer.port), String(port)),
    async remove() {
      child.kill("SIGQUIT");
      await exited;
      rmSync(`/tmp/fairgate-${process.getuid()}/proxy-${port}`, { recursive: true, force: true });
    },
  };
}

/** `queries` is how many a transaction has. `bare` adds a proxy that lacks the native library, and so its batches. */
function compare({
  flags,
  peer: peerTarget,
  direct: directTarget,
  auth = "md5",
  queries = 1,
  rounds = 3,
  bare,
}) {
  return withPoolers(auth, async ({ server, peer, ours, start }) => {
    await pgbench(server.bin, "-iq -s 10", server.url);
    const contenders = {
      fairgate: ours,
      PgBouncer: peer,
      ...(bare && { [noLibrary]: await start({ FAIRGATE_EXTENSION: "/dev/null" }) }),
      ...(directTarget && { direct: { url: server.url } }),
    };
    const runs = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
    // Node compiles its hot code in the first seconds.
    await measureRun(server.bin, flags, 2 * seconds, ours);
    if (bare) await measureRun(server.bin, flags, 2 * seconds, contenders[noLibrary]);
    await measureRun(server.bin, flags, 1, peer);
    for (let round = 0; round < rounds; round++) {
      const turns = Object.entries(contenders);
      for (const [name, target] of round % 2 ? turns.reverse() : turns)
        runs[name].push(await measureRun(server.bin, flags, seconds, target));
    }
    const rates = (name) => runs[name].map(({ tps }) => tps);
    const costs = (name) => runs[name].map(({ microseconds }) => microseconds / queries);
    const check = (name, target) => {
      const ratios = rates("fairgate").map((rate, round) => rate / rates(name)[round]);
      const [ratio, least, most] = [median(ratios), Math.min(...ratios), Math.max(...ratios)];
      return {
        target: target ? `${target}× ${name}` : "",
        measured:
          `${ratio.toFixed(2)}× ${name}, from ${least.toFixed(2)} to ${most.toFixed(2)} ` +
          `(${count(median(rates("fairgate")))} against ${count(median(rates(name)))} tps)`,
        met: target ? ratio >= target : undefined,
      };
    };
    const each = Object.keys(contenders)
      .filter((name) => contenders[name].pid)
      .map((name) => `${name}, ${median(costs(name)).toFixed(1)} µs`);
    const cost = { target: "", measured: `Processor time for a query: ${each.join("; ")}` };
    const list = (numbers) => numbers.map((it) => count(it)).join("; ");
    const lines = Object.entries(contenders).map(
      ([name, { pid }]) => `| ${name} | ${list(rates(name))} | ${pid ? list(costs(name)) : ""} |`,
    );
    return {
      checks: [
        check("PgBouncer", peerTarget),
        ...(bare ? [check(noLibrary)] : []),
        cost,
        ...(directTarget ? [check("direct", directTarget)] : []),
      ],
      details: [`| Runs of ${seconds} s | tps | µs for a query |`, "| --- | --- | --- |", ...lines].join(
        "\n",
      ),
    };
  });
}

async function measureIdle({ peer, ours }) {
  const [mine, theirs] = [await idleMegabytes(ours), await idleMegabytes(peer)];
  return {
    checks: [
      {
        target: "under 200 MB",
        measured: `${count(mine)} MB (PgBouncer: ${count(theirs)} MB)`,
        met: mine < 200,
      },
    ],
    details:
      "Resident memory once every client has logged in, each under a name of its own, and run one query.",
  };
}

async function idleMegabytes({ url, pid }) {
  const clients = [];
  try {
    while (clients.length < idleClients) {
      const wave = Array.from(
        { length: 200 },
        (_, n) => new pg.Client(`${url}?application_name=worker-${clients.length + n}`),
      );
      clients.push(...wave);
      await Promise.all(wave.map((client) => client.connect().then(() => client.query("SELECT 1"))));
    }
    return (Number(execFileSync("ps", ["-o", "rss=", "-p", String(pid)], { encoding: "utf8" })) * 1024) / 1e6;
  } finally {
    await Promise.all(clients.map((client) => client.end()));
  }
}
