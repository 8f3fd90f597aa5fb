// One pass of `fairgate doctor` on a PostgreSQL server with 500 connections, from the command's start to its end.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import pg from "pg";
import { leanEnvironment } from "../dist/bench/sqlite/run/child.js";
import { withPostgres } from "./test-servers.js";

const connections = 500;
const runs = 5;
const targetMs = 2000;

export const doctorRows = {
  doctor: {
    load: "`fairgate doctor`, 500 connections",
    measure: () =>
      withPostgres(measure, { settings: { max_connections: 520 }, hba: "host all all 127.0.0.1/32 trust" }),
  },
};

async function measure({ url, adminUrl, admin }) {
  const clients = [];
  const cases = {};
  try {
    while (clients.length < connections) {
      const application_name = `app-${clients.length % 20}`;
      clients.push(new pg.Client({ connectionString: url, application_name }).on("error", () => undefined));
      await clients.at(-1).connect();
    }
    cases["all idle"] = await time(adminUrl);

    // The worst case for finding who blocks whom: each waiter is behind all who came before it.
    const [holder, ...waiters] = clients;
    await holder.query("BEGIN; SELECT pg_advisory_lock(1)");
    for (const waiter of waiters) waiter.query("SELECT pg_advisory_lock(1)").catch(() => undefined);
    while ((await admin("SELECT 1 FROM pg_locks WHERE NOT granted")).length < waiters.length);
    // A second into its wait each one checks for a deadlock, and for some seconds the server answers nobody.
    await admin("SELECT pg_sleep(1.5); SELECT count(*) FROM pg_locks");
    cases["499 waiting for one lock"] = await time(adminUrl);
  } finally {
    await Promise.all(clients.map((client) => client.end()));
  }
  return {
    checks: Object.entries(cases).map(([name, times]) => ({
      target: `${name}: under ${targetMs / 1000} s`,
      measured: `${(Math.max(...times) / 1000).toFixed(2)} s, the slowest of ${runs}`,
      met: Math.max(...times) < targetMs,
    })),
    details: Object.entries(cases)
      .map(
        ([name, times]) => `- ${name}: ${times.map(Math.round).join(", ")} ms, of which 500 are for sampling`,
      )
      .join("\n"),
  };
}

async function time(url) {
  const times = [];
  for (let run = 0; run < runs; run++) {
    const start = performance.now();
    const args = [join(import.meta.dirname, "../dist/cli/main.js"), "doctor", url, "--json"];
    const child = spawn(process.execPath, args, {
      env: leanEnvironment(),
      stdio: ["ignore", "pipe", "inherit"],
    });
    const { findings } = await json(child.stdout);
    times.push(performance.now() - start);
    if (!findings.some(({ summary }) => summary.includes(`${connections} of its`))) {
      throw new Error("The doctor did not count the connections.");
    }
  }
  return times;
}
