// What both of Node's drivers do, and Python has no part in. The rest is in test/conformance.
import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { untilWaiting } from "../support/databases.js";
import { until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { connected, drivers, insert, peer, untilHolder, values } from "./peers.js";

describe.each(drivers)("$name", (driver) => {
  test.each(["on", "off"])(
    "exclusive gives its function's result or error, with the gate %s",
    async (FAIRGATE) => {
      const file = scratchFile();
      const a = await connected(driver, file, {}, { FAIRGATE });
      expect(await a.run(`db.exclusive(() => 7)`)).toBe(7);
      expect(await a.run(`db.exclusive(async () => "done")`)).toBe("done");
      expect((await a.failure(`db.exclusive(() => { throw new Error("mine") })`)).message).toBe("mine");
      expect((await a.failure(`db.exclusive(async () => { throw new Error("mine") })`)).message).toBe("mine");
      expect(await a.failure(`db.exclusive(7)`)).toMatchObject({ name: "TypeError" });
      await untilHolder(file, null);
    },
  );

  test("the bytes of a file that was switched to WAL can be opened in memory, and are left as they were", async () => {
    const file = scratchFile();
    const a = await connected(driver, file);
    await a.run(`void db.exec("INSERT INTO t VALUES ('a')")`);
    const opened = await a.run(`(async () => {
      db.close();
      const image = (await import("node:fs")).readFileSync(${JSON.stringify(file)});
      const copy = new Database(db.deserialize ? ":memory:" : image);
      copy.deserialize?.(image);
      return [copy.prepare("SELECT v FROM t").get().v, image[18]];
    })()`);
    expect(opened).toEqual(["a", 2]);
  });

  test("worker threads are served in the order asked, behind their own process's main thread", async () => {
    const file = scratchFile();
    const a = await connected(driver, file);
    const worker = `
      ${driver.dropIn}
      import { parentPort, workerData } from "node:worker_threads";
      const db = new Database(workerData);
      parentPort.once("message", (value) => db.prepare("INSERT INTO t VALUES (?)").run(value));
      parentPort.postMessage("ready");`;
    await a.run(`
      ({ Worker } = process.getBuiltinModule("worker_threads"), { once } = process.getBuiltinModule("events"));
      workers = [0, 1, 2, 3].map(() => new Worker(${JSON.stringify(worker)}, { eval: true, workerData: file }));
      ends = Promise.all(workers.map((worker) => once(worker, "exit")));
      Promise.all(workers.map((worker) => once(worker, "message")))`);
    await a.run(`db.exec("BEGIN"); ${insert("main")}`);
    for (const [place, worker] of [2, 0, 3, 1].entries()) {
      await a.run(`workers[${worker}].postMessage(${worker})`);
      await untilWaiting(file, place + 1);
    }
    expect(await a.run(`db.exec("COMMIT"); ends.then(() => ${values})`)).toEqual(["main", 2, 0, 3, 1]);
  });

  test("a worker that is terminated in a transaction gives up its turn", async () => {
    const file = scratchFile();
    const [a, b] = [await connected(driver, file), await connected(driver, file)];
    const worker = `
      ${driver.dropIn}
      import { parentPort, workerData } from "node:worker_threads";
      const db = new Database(workerData);
      db.exclusive(() => new Promise((resolve) => parentPort.once("message", resolve)));
      db.exec("BEGIN; INSERT INTO t VALUES ('worker')");
      parentPort.postMessage("holding");`;
    await a.run(`
      worker = new (process.getBuiltinModule("worker_threads").Worker)(${JSON.stringify(worker)}, { eval: true, workerData: file });
      process.getBuiltinModule("events").once(worker, "message")`);
    const waiting = b.run(insert("b"));
    await untilWaiting(file, 1);
    await Promise.all([a.run("worker.terminate()"), waiting]);
    expect(await a.run(values)).toEqual(["b"]);
  });

  test("without a WAL, a write within an iteration does not queue behind a commit that waits for it", async () => {
    const file = scratchFile();
    const [a, b] = [
      await connected(driver, file, { wal: false }),
      await connected(driver, file, { wal: false }),
    ];
    await a.run(`${insert(1)}; ${insert(2)}; db.unsafeMode?.(true)`);
    await a.run(`select = db.prepare("SELECT v FROM t"); rows = select.iterate(); rows.next()`);
    const committing = b.run(insert(3));
    await until(() => existsSync(`${file}-journal`));
    expect(await a.failure(insert(4))).toMatchObject({ ...driver.busy, message: "database is locked" });
    expect(await a.run("[...rows]")).toEqual([{ v: 2 }]);
    await committing;
    expect(await a.run(values)).toEqual([1, 2, 3]);
  });

  test("a bad timeout gets the driver's own refusal", async () => {
    const file = scratchFile();
    const refusal = (stock: boolean) =>
      peer(driver, file, { stock }).failure(`new Database(file, { timeout: "soon" })`);
    expect(await refusal(false)).toEqual(await refusal(true));
  });
});
