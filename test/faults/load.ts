import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { expect } from "vitest";
import { brokerPid } from "../support/brokers.js";
import { start } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

type Role = "plain" | "exactlyOnce" | "turns" | "outside";

interface Told {
  kind: string;
  outcome: "stored" | "not-started" | "rolled-back" | "unknown";
  rowid?: number;
  code?: string;
}

/** Every fault meets handles with and without `exactlyOnce`, and a drop-in, all at once. */
const everyKind: Role[] = ["plain", "plain", "exactlyOnce", "exactlyOnce", "turns"];

/** Real processes that write as fast as they can, and remember what they were told. */
export async function startLoad({ file = scratchFile(), others = [] as Role[], paddingBytes = 0 } = {}) {
  new Sqlite(file)
    .exec("PRAGMA journal_mode = WAL; CREATE TABLE log (writer NOT NULL, n, part, padding)")
    .close();
  const roles = [...everyKind, ...others];
  const writers = roles.map((role, name) =>
    start(process.execPath, [
      join(import.meta.dirname, "writer.js"),
      file,
      `${name}`,
      role,
      `${paddingBytes}`,
    ]),
  );

  /** Resolves when each writer has made a call, from now on, that ended that way. */
  async function untilEach(ending: "stored" | "failed") {
    for (const writer of writers) writer.tell(ending);
    await Promise.all(writers.map((writer) => writer.line()));
  }

  await untilEach("stored");
  return {
    file,
    untilEach,

    /** Kills the broker at a random moment. Gives the time until every writer has stored a new write. */
    async killBroker() {
      const pid = await brokerPid(file);
      await new Promise((resolve) => setTimeout(resolve, Math.random() * 40));
      const killedAt = performance.now();
      process.kill(pid, "SIGKILL");
      await untilEach("stored");
      return performance.now() - killedAt;
    },

    /** Stops the writers, and checks the file against what they were told. */
    async audit() {
      for (const writer of writers) writer.child.stdin.end();
      const told: Told[][] = await Promise.all(
        writers.map(async (writer) => JSON.parse(await writer.line())),
      );
      return audit(file, roles, told);
    },
  };
}

function audit(file: string, roles: Role[], told: Told[][]) {
  const db = new Sqlite(file);
  const integrity = db.pragma("integrity_check", { simple: true });
  const rows = told.map((calls) => calls.map((): number[] => []));
  const log = db.prepare("SELECT writer, n, rowid FROM log WHERE writer >= 0 ORDER BY rowid").raw();
  for (const [writer, n, rowid] of log.iterate() as Iterable<number[]>) rows[writer][n].push(rowid);
  db.close();

  const faults: string[] = [];
  /** How many calls ended in each way, apart from the errors that the doomed ones ask for. */
  const tally: Record<string, number> = {};
  const count = (what: string) => (tally[what] = (tally[what] ?? 0) + 1);
  told.forEach((calls, writer) => {
    let latest = 0;
    calls.forEach(({ kind, outcome, rowid, code }, n) => {
      const found = rows[writer][n];
      const fault = (what: string) => faults.push(`${roles[writer]} ${kind} ${n}, told ${outcome}: ${what}`);
      if (found.length > 2) fault("doubled");
      else if (found.length === 1) fault("torn");
      else if (found.length === 0 && outcome === "stored") fault("lost");
      else if (found.length === 2 && outcome !== "stored" && outcome !== "unknown") fault("a false outcome");
      else if (outcome === "stored" && code) fault(code);
      else if (rowid !== undefined && rowid !== found[0]) fault("a result that is not its own");
      // A concurrent transaction joins the queue only when its function has ended.
      if (found.length > 0 && kind !== "concurrent") {
        if (found[0] < latest) fault("out of order");
        latest = found[0];
      }
      if (outcome === "stored") count("stored");
      else if (code !== "SQLITE_CONSTRAINT_NOTNULL")
        count(`${roles[writer]} ${kind === "transaction" ? kind : "write"}: ${code} ${outcome}`);
    });
  });
  expect(faults.slice(0, 20)).toEqual([]);
  expect(integrity).toBe("ok");
  const { stored, ...errors } = tally;
  return { stored, errors };
}

/** All that a caller may see when a broker is killed. */
export const errorsOfAKill = [
  "plain write: FAIRGATE_CONNECTION_LOST unknown",
  "plain transaction: FAIRGATE_CONNECTION_LOST unknown",
  "plain transaction: FAIRGATE_CONNECTION_LOST rolled-back",
  // One that has not sent its COMMIT is gone with the connection, and only its caller can run it again.
  "exactlyOnce transaction: FAIRGATE_CONNECTION_LOST rolled-back",
];
