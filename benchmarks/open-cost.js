// What a new process pays to import the library and open a database, beside stock better-sqlite3.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { open } from "fairgate";
import { leanEnvironment } from "../dist/bench/sqlite/run/child.js";
import { inScratch } from "./in-scratch.js";

const runs = 21;

export const openCost = {
  load: "`import` and `open`, broker running",
  measure: () => inScratch(measure),
};

async function measure({ folder }) {
  const file = join(folder, "open.db");
  // This handle keeps the broker running.
  const db = await open(file, { fallback: false });
  const samples = { fairgate: [], stock: [] };
  try {
    await db.exec("CREATE TABLE events (id INTEGER PRIMARY KEY)");
    for (let run = 0; run < runs; run++) {
      for (const [library, taken] of Object.entries(samples)) {
        const args = [join(import.meta.dirname, "open-once.js"), library, file];
        const { stdout } = await promisify(execFile)(process.execPath, args, { env: leanEnvironment() });
        taken.push(JSON.parse(stdout));
      }
    }
  } finally {
    await db.close();
  }

  const median = (library, key) =>
    Float64Array.from(samples[library], (sample) => sample[key]).sort()[runs >> 1];
  const within = (most, key, unit) => {
    const [ours, theirs] = [median("fairgate", key), median("stock", key)];
    const extra = `${ours < theirs ? "" : "+"}${(ours - theirs).toFixed(1)} ${unit}`;
    return {
      target: `within ${most} ${unit} of stock`,
      measured: `${extra} (${ours.toFixed(1)} against ${theirs.toFixed(1)})`,
      met: ours - theirs <= most,
    };
  };
  const lines = Object.keys(samples).map((library) => {
    const cells = ["ms", "megabytes", "readMs", "readMegabytes"].map((key) =>
      median(library, key).toFixed(1),
    );
    return `| ${library} | ${cells.join(" | ")} |`;
  });
  return {
    checks: [within(50, "ms", "ms"), within(10, "megabytes", "MB")],
    details: [
      "| | open, ms | resident, MB | with a first read, ms | resident, MB |",
      "| --- | --: | --: | --: | --: |",
      ...lines,
    ].join("\n"),
  };
}
