// What `exactlyOnce` costs, and what `concurrent` gains. The same processes run the loads in turn.
import { join } from "node:path";
import { open } from "fairgate";
import { count } from "../dist/bench/page/numbers.js";
import { inScratch } from "./in-scratch.js";

const processes = 50;
const roundMs = 1500;

export const transactionRows = {
  "exactly-once": {
    load: "`exactlyOnce`, 50 processes, no pause",
    measure: () =>
      withCrowd(async ({ rates, db }) => {
        const [once, plain] = await rates(["exactlyOnce", "plain"], (index) => index);
        const { receipts } = await db.get("SELECT count(*) AS receipts FROM fairgate_receipts");
        return [
          ratio(0.7, "plain writes/s", once, plain),
          {
            target: "receipts stay bounded",
            measured: `${receipts} for ${processes} handles`,
            met: receipts <= processes,
          },
        ];
      }),
  },
  concurrent: {
    load: "`concurrent`, 50 processes, 10 ms between read and write",
    measure: () =>
      withCrowd(async ({ rates }) => {
        const apart = await rates(["concurrent", "transaction"], (index) => index);
        const together = await rates(["concurrent", "transaction"], () => 0);
        return [
          ratio(10, "`transaction`, on different rows", ...apart),
          ratio(undefined, "`transaction`, on one row", ...together),
        ];
      }),
  },
};

function ratio(least, what, ours, theirs) {
  return {
    target: least ? `${least}× ${what}` : `against ${what}: none`,
    measured: `${(ours / theirs).toFixed(2)}× (${count(ours)} against ${count(theirs)} a second)`,
    met: least && ours / theirs >= least,
  };
}

/** Every call adds 1 to a counter. A call that fails, or a total that is not exact, fails the row. */
function withCrowd(measure) {
  return inScratch(async (scratch) => {
    const file = join(scratch.folder, "counters.db");
    const db = await open(file, { fallback: false });
    try {
      await db.exec("CREATE TABLE counters (id INTEGER PRIMARY KEY, n INTEGER NOT NULL)");
      const workers = [];
      for (let id = 0; id < processes; id++) {
        await db.run("INSERT INTO counters VALUES (?, 0)", [id]);
        workers.push(scratch.start(new URL("transaction-worker.js", import.meta.url)));
      }
      let total = 0;
      const round = async (load, rowOf, ms) => {
        const began = Date.now();
        const answers = await Promise.all(
          workers.map((worker, index) => worker.ask({ file, load, id: rowOf(index), until: began + ms })),
        );
        const calls = answers.reduce((sum, answer) => sum + answer.calls, 0);
        total += calls;
        return (calls * 1000) / (Date.now() - began);
      };
      /** After a round each to warm up, two rounds each, in the order A B B A. */
      const rates = async (loads, rowOf) => {
        for (const load of loads) await round(load, rowOf, roundMs / 3);
        const sums = [0, 0];
        for (const which of [0, 1, 1, 0]) sums[which] += (await round(loads[which], rowOf, roundMs)) / 2;
        return sums;
      };
      const checks = await measure({ rates, db });
      const { stored } = await db.get("SELECT sum(n) AS stored FROM counters");
      checks.push({
        target: "every call completes; the total is exact",
        measured: `${count(stored)} of ${count(total)}`,
        met: stored === total,
      });
      return { checks, details: "" };
    } finally {
      await db.close();
    }
  });
}
