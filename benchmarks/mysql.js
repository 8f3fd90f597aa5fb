// open("mysql://…") beside mysql2's own pool, each in a process of its own, on one throwaway server.
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { median, whole } from "./figures.js";
import { importSupport } from "./test-servers.js";

const calls = {
  constant: "`SELECT 1`",
  read: "a read by key",
  transaction: "a transaction of a read and a write",
};

async function startWorker(library, url) {
  const child = fork(join(import.meta.dirname, "mysql-worker.js"), [library, url], { timeout: 120_000 });
  const died = once(child, "exit").then(() => Promise.reject(new Error(`The ${library} worker ended.`)));
  const answer = async () => (await Promise.race([once(child, "message"), died]))[0];
  await answer();
  return { rate: (call, ms) => child.send({ call, ms }) && answer(), end: () => child.kill() };
}

/** Short rounds that take turns, so that the machine's moods fall on both. */
async function race(workers, call) {
  const rates = [[], []];
  for (const worker of workers) await worker.rate(call, 1000);
  for (let round = 0; round < 21; round++)
    for (const index of round % 2 ? [1, 0] : [0, 1]) rates[index].push(await workers[index].rate(call, 120));
  const ratio = median(rates[0].map((rate, round) => rate / rates[1][round]));
  return {
    target: `${calls[call]}: 0.9× mysql2's pool`,
    measured: `${whole(median(rates[0]))}/s against ${whole(median(rates[1]))}/s, ${ratio.toFixed(2)}×`,
    met: ratio >= 0.9,
  };
}

function row(name, starter) {
  async function measure() {
    const server = await (await importSupport("mysql"))[starter]({ "innodb-flush-log-at-trx-commit": 0 });
    const workers = [];
    try {
      const rows = Array.from({ length: 200 }, (_, id) => `(${id}, 'job ${id}', 0)`);
      await server.admin(
        `CREATE TABLE appdb.jobs (id BIGINT PRIMARY KEY, name TEXT, n INT); INSERT INTO appdb.jobs VALUES ${rows}`,
      );
      for (const library of ["fairgate", "mysql2"]) workers.push(await startWorker(library, server.url));
      const checks = [];
      for (const call of Object.keys(calls)) checks.push(await race(workers, call));
      return {
        checks,
        details:
          "Each rate is the median of 21 rounds of 0.12 s, and each ratio the median of the rounds' ratios.",
      };
    } finally {
      for (const worker of workers) worker.end();
      await server.remove();
    }
  }
  return { load: `\`open()\` on ${name}, 10 connections, 200 callers`, measure };
}

export const mysqlRows = { mysql: row("MySQL", "startMysql"), mariadb: row("MariaDB", "startMariadb") };
