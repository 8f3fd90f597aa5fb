/** A seeded run of mistakes with the files of a database, under live handles, a drop-in and a reader. */
import assert from "node:assert/strict";
import { chownSync, existsSync, readdirSync, readlinkSync, renameSync, rmSync } from "node:fs";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { World } from "../simulator/world.js";
import { isRoot } from "../support/privileges.js";
import { until } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";
import { type Answer, keptBeside, makeDatabase, member, type Role, rowsAt } from "./members.js";

const causes = /deleted|replaced|moved|does not exist|unable to open|no such file/;

function hasOpen(pid: number | null, path: string) {
  const folder = `/proc/${pid}/fd`;
  const target = (descriptor: string) =>
    existsSync(`${folder}/${descriptor}`) && readlinkSync(`${folder}/${descriptor}`);
  return existsSync(folder) && readdirSync(folder).some((descriptor) => target(descriptor) === path);
}

/** Gives what happened, a line for each step. */
export async function tamper(seed: number, steps: number, handles: Role[]) {
  const random = new World(seed);
  const file = scratchFile();
  makeDatabase(file);
  const writers = [...handles, "drop-in" as const].map((role) => member(role, file));
  const dropIn = writers[2];
  /** It may go on reading that, as in stock SQLite. */
  let dropInHasOldFile = false;
  const reader = member("reader", file);
  const story: string[] = [];
  /** Acknowledged, and not destroyed in a way that would lose them in stock SQLite too. */
  let owed: string[] = [];
  const refused: string[] = [];
  /** Two histories may have come about, of which one is set aside. */
  let mayBeKeptAside = false;
  const away = `${file}.away`;

  /** The broker may be moving rows from the WAL to the database while they are copied. */
  const settledRows = (holds: (rows: string[]) => boolean) =>
    until(() => {
      try {
        return holds(rowsAt(file));
      } catch {
        return false;
      }
    }, 2000);

  async function ask(who: (typeof writers)[number], line: string): Promise<Answer> {
    const { rows, error } = await who.ask(line);
    story.push(`${who.role}: ${line} -> ${error ? `${error.code} ${error.message}` : (rows ?? "done")}`);
    if (who === dropIn && line === "close") dropInHasOldFile = false;
    if (!error) return { rows };
    if (handles.includes(who.role)) assert.match(error.message, causes);
    else await until(() => causes.test(error.message + who.stderr()), 2000);
    if (line !== "close" && random.chance(0.7)) await ask(who, "close");
    return { error };
  }

  const uses = {
    async write() {
      const value = `value-${story.length}-of-${seed}`;
      const { error } = await ask(random.pick(...writers), `write ${value}`);
      if (error && error.outcome !== "unknown") refused.push(value);
      if (error) return;
      owed.push(value);
      await settledRows((rows) => rows.includes(value));
    },
    async read() {
      const who = random.pick(...writers);
      const { rows } = await ask(who, "read");
      assert.deepEqual(rows?.filter((value) => refused.includes(value)) ?? [], []);
      const missing = rows ? owed.filter((value) => !rows.includes(value)) : [];
      assert(
        missing.length === 0 || mayBeKeptAside || (who === dropIn && dropInHasOldFile),
        `a read missed ${missing}`,
      );
    },
    snapshot: () => ask(reader, "snapshot"),
    close: () => ask(random.pick(reader, ...writers), "close"),
  };

  const mistakes = {
    async "delete the WAL or its index"() {
      // It is all that tells a backup from the file whose WAL lies beside it. Stock SQLite would mix the two as well.
      if (dropInHasOldFile && hasOpen(dropIn.pid, `${file}-shm`)) return;
      const suffixes = random.pick(["-wal", "-shm"], ["-wal"], ["-shm"]);
      const users = [
        ...writers.map(({ pid }) => pid),
        (await brokerStatus(file).catch(() => ({ pid: null }))).pid,
      ];
      if (suffixes.includes("-wal")) {
        mayBeKeptAside = true;
        const inFile = rowsAt(file, [""]);
        if (!users.some((pid) => hasOpen(pid, `${file}-wal`)))
          owed = owed.filter((value) => inFile.includes(value));
      }
      for (const suffix of suffixes) rmSync(file + suffix, { force: true });
      story.push(`   rm ${suffixes}`);
    },
    async "rename the file, and back"() {
      const idle = await Promise.all(writers.map(async (who) => !(await who.ask("read")).error));
      renameSync(file, away);
      // One that has yet to connect would make a new file, as in stock SQLite.
      for (const who of writers.filter((_, at) => idle[at] && random.chance(0.5))) {
        const value = `away-${story.length}-of-${seed}`;
        assert(
          (await ask(who, `write ${value}`)).error,
          "a write to a file that had been renamed was acknowledged",
        );
        refused.push(value);
      }
      renameSync(away, file);
    },
    async "restore a backup"() {
      const backup = `backup-${story.length}`;
      // With nobody to vouch for it, the old WAL would be laid over the backup, as in stock SQLite.
      if ((await ask(dropIn, "read")).error || !hasOpen(dropIn.pid, `${file}-shm`)) return;
      makeDatabase(away, backup);
      if (random.chance(0.5)) rmSync(file);
      renameSync(away, file);
      owed = [backup];
      dropInHasOldFile = true;
      mayBeKeptAside = false;
    },
    "delete the queue or the gate"() {
      rmSync(file + random.pick("-queue", "-gate"), { recursive: true, force: true, maxRetries: 5 });
    },
    "change an owner"() {
      const path = file + random.pick("", "-wal", "-shm", "-queue", "-gate");
      const owner = random.pick(0, 61001);
      if (isRoot && existsSync(path)) chownSync(path, owner, owner);
      story.push(`   chown ${owner} ${path}`);
    },
  };

  try {
    for (let step = 0; step < steps; step++) {
      if (random.chance(0.75))
        await uses[random.pick("write", "write", "write", "read", "snapshot", "close")]();
      else {
        const [name, mistake] = random.pick(...Object.entries(mistakes));
        story.push(`-- ${name}`);
        await mistake();
      }
    }
    for (const who of [reader, ...writers]) await ask(who, "close");
    const [rows, kept] = [rowsAt(file), mayBeKeptAside ? keptBeside(file) : ""];
    assert.deepEqual(
      owed.filter((value) => !rows.includes(value) && !kept.includes(value)),
      [],
      "acknowledged writes were lost",
    );
    assert.deepEqual(
      refused.filter((value) => rows.includes(value)),
      [],
      "refused writes were stored",
    );
    return story;
  } catch (cause) {
    const replay = `To replay it: SEED=${seed} npx vitest run test/faults/tampering`;
    throw new Error(`${(cause as Error).message}\n${replay}\n\n${story.slice(-40).join("\n")}`, { cause });
  }
}
