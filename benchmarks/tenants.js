// What a file for each tenant costs with `broker: false`.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { count } from "../dist/bench/page/numbers.js";
import { inScratch } from "./in-scratch.js";

export const tenants = {
  load: "500 files open in one process, `broker: false`",
  measure: ({ processes: files = 500 }) =>
    inScratch(({ folder }) => {
      const script = join(import.meta.dirname, "many-files.js");
      const [ours, stock] = ["fairgate", "stock"].map((library) =>
        JSON.parse(
          execFileSync(process.execPath, [script, library, folder, String(files)], { encoding: "utf8" }),
        ),
      );
      const ratio = ours.megabytes / stock.megabytes;
      return {
        checks: [
          { target: "no other process", measured: count(ours.others), met: ours.others === 0 },
          {
            target: "within 1.5× of stock's memory",
            measured: `${ratio.toFixed(2)}× (${count(ours.megabytes)} and ${count(stock.megabytes)} MB)`,
            met: ratio <= 1.5,
          },
        ],
        details: `${count(ours.descriptors)} descriptors, against ${count(stock.descriptors)}.`,
      };
    }),
};
