// The broker's memory under 1,000 busy clients.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { open } from "fairgate";
import { count } from "../dist/bench/page/numbers.js";
import { brokerStatus } from "../dist/sqlite/control/broker-control.js";
import { inScratch } from "./in-scratch.js";

const processes = 4;
const clients = 1000;
const rounds = 20;

export const memoryRows = {
  memory: {
    load: "broker with 1,000 clients, over a million writes",
    measure: () => inScratch((scratch) => measure(scratch, { writesPerRound: 50_000, limit: 120 })),
  },
  "memory-lists": {
    load: "the same, with 20,000 writes that have `IN` lists of 500 to 1,500 values",
    measure: () =>
      inScratch((scratch) => measure(scratch, { writesPerRound: 1000, limit: 250, lists: true })),
  },
};

async function measure(scratch, { writesPerRound, limit, lists }) {
  const file = join(scratch.folder, "memory.db");
  await withHandle(file, (db) => db.exec("CREATE TABLE events (id INTEGER PRIMARY KEY, note TEXT NOT NULL)"));
  const hosts = Array.from({ length: processes }, () =>
    scratch.start(new URL("many-clients.js", import.meta.url)),
  );
  const tellAll = (message) => Promise.all(hosts.map((host) => host.ask(message)));

  await tellAll({ file, handles: clients / processes });
  const { pid, clients: attached } = await brokerStatus(file);
  if (attached < clients) throw new Error(`The broker has only ${attached} clients.`);

  const samples = [megabytesOf(pid, "VmRSS")];
  for (let round = 0; round < rounds; round++) {
    await tellAll({ writesEach: writesPerRound / clients, lists });
    samples.push(megabytesOf(pid, "VmRSS"));
  }
  if ((await brokerStatus(file)).pid !== pid) throw new Error("The broker was replaced during the run.");
  const { rows } = await withHandle(file, (db) => db.get("SELECT count(*) AS rows FROM events"));
  if (rows !== rounds * writesPerRound) throw new Error(`Found ${rows} rows.`);

  const peak = megabytesOf(pid, "VmHWM");
  const [early, late] = [samples.slice(1, 1 + rounds / 4), samples.slice(-rounds / 4)].map((part) =>
    Math.max(...part),
  );
  const lines = samples
    .map((megabytes, round) => `| ${count(round * writesPerRound)} | ${count(megabytes)} |`)
    .filter((_, round) => round % (rounds / 4) === 0);
  return {
    checks: [
      { target: `under ${limit} MB`, measured: `${count(peak)} MB at most`, met: peak < limit },
      {
        target: "flat (within 10%)",
        measured: `${count(early)} MB in the first quarter, ${count(late)} MB in the last`,
        met: late <= 1.1 * early,
      },
      {
        target: "of that, Node's own code and other mapped files: none",
        measured: `${count(megabytesOf(pid, "RssFile"))} MB`,
      },
    ],
    details: ["| writes | MB |", "| --: | --: |", ...lines].join("\n"),
  };
}

async function withHandle(file, work) {
  const db = await open(file, { fallback: false });
  return work(db).finally(() => db.close());
}

function megabytesOf(pid, field) {
  return (
    (new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1] * 1024) / 1e6
  );
}
