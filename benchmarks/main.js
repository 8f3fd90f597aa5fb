// Measures the speed and memory targets, and prints them as Markdown: `npm run benchmarks -- [ROW…]`.
// Exits with 1 if a target is missed. The method is in docs/benchmarks.md.
import { availableParallelism, cpus, totalmem, type } from "node:os";
import { parseArgs } from "node:util";
import { memoryRows } from "./broker-memory.js";
import { doctorRows } from "./doctor.js";
import { failoverRows } from "./failover.js";
import { aloneRows } from "./gate/alone.js";
import { crowdRows } from "./gate/crowds.js";
import { gateMemory, waitingCost } from "./gate/footprint.js";
import { readsBesideCrowd } from "./gate/reads.js";
import { runRows } from "./gate/run.js";
import { moveRows } from "./move.js";
import { mysqlRows } from "./mysql.js";
import { openCost } from "./open-cost.js";
import { planTime } from "./plan.js";
import { poolRows } from "./pool.js";
import { proxyRows } from "./proxy.js";
import { tenants } from "./tenants.js";
import { transactionRows } from "./transactions.js";
import { writeRows } from "./writes.js";

/** Each row has a `load` in words, and a `measure(options)` that gives `{ checks: [{ target, measured, met }], details }`. */
const rows = new Map(
  Object.entries({
    ...crowdRows,
    ...aloneRows,
    "gate-reads": readsBesideCrowd,
    "gate-memory": gateMemory,
    "gate-waiters": waitingCost,
    ...runRows,
    ...writeRows,
    "local-files": tenants,
    ...memoryRows,
    open: openCost,
    ...transactionRows,
    ...poolRows,
    ...mysqlRows,
    ...proxyRows,
    ...failoverRows,
    ...moveRows,
    plan: planTime,
    ...doctorRows,
  }),
);

const usage = `Usage: npm run benchmarks -- [ROW…] [OPTION…]

${[...rows].map(([name, { load }]) => `  ${name.padEnd(23)}${load}`).join("\n")}

The first words of a name stand for all that begin so: \`gate\` is every row of unedited programs.
For the rows that race a crowd on one SQLite file:
  --full            every stock contender, for longer. Without it, a gate row is a quick look
  --processes N     in place of the row's own number
  --seconds N       for each contender
  --contenders A,B  as for \`fairgate bench sqlite\`. The first is compared with the stock ones`;

function readArguments() {
  const [flag, text] = [{ type: "boolean" }, { type: "string" }];
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { help: flag, full: flag, processes: text, seconds: text, contenders: text },
  });
  const positive = (name) => {
    if (values[name] === undefined) return undefined;
    if (Number(values[name]) > 0) return Number(values[name]);
    throw new Error(`--${name} takes a number above 0.`);
  };
  const all = [...rows.keys()];
  const named = positionals.flatMap((word) => {
    const found = rows.has(word) ? [word] : all.filter((name) => name.startsWith(`${word}-`));
    if (found.length === 0) throw new Error(`There is no row "${word}".`);
    return found;
  });
  return {
    names: named.length > 0 ? named : all,
    options: { ...values, processes: positive("processes"), seconds: positive("seconds") },
  };
}

let names, options;
try {
  ({ names, options } = readArguments());
} catch (error) {
  console.error(`${error.message}\n\n${usage}`);
  process.exit(2);
}
if (options.help) {
  console.log(usage);
  process.exit();
}
const flags = Object.entries(options)
  .filter(([, value]) => value !== undefined)
  .map(([flag, value]) => (value === true ? ` --${flag}` : ` --${flag} ${value}`))
  .join("");

const summary = ["| Load | Target | Measured | |", "| --- | --- | --- | --- |"];
const sections = [];
for (const name of names) {
  const { load, measure } = rows.get(name);
  console.error(`== ${name}: ${load}`);
  // A row that fails does not cost the figures of the others.
  const { checks, details } = await measure(options).catch((error) => ({
    checks: [{ target: "runs to its end", measured: "failed", met: false }],
    details: error.message,
  }));
  for (const [index, { target, measured, met }] of checks.entries()) {
    const verdict = met === undefined ? "" : met ? "met" : "**missed**";
    summary.push(
      `| ${index === 0 ? load + (flags && `, with \`${flags.trim()}\``) : ""} | ${target} | ${measured} | ${verdict} |`,
    );
    if (met === false) process.exitCode = 1;
  }
  sections.push(`### ${load}\n\n\`npm run benchmarks -- ${name}${flags}\`\n\n${details}`);
}

const machine =
  `${type()}, ${availableParallelism()} cores (${cpus()[0]?.model.trim()}), ` +
  `${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.versions.node}.`;
console.log([machine, summary.join("\n"), ...sections].join("\n\n"));
