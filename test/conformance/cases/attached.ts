/** Connections that have attached another file. */
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect } from "vitest";
import { anyLoader, likeStock, queued } from "../drivers.js";
import type { Case } from "../table.js";

const fifty = "CREATE TABLE t (v); INSERT INTO t VALUES (50)";
const move = ["BEGIN", "UPDATE main.t SET v = v - 10", "UPDATE other.t SET v = v + 10", "COMMIT"];
const balances = "SELECT a.v AS a, b.v AS b FROM main.t AS a, other.t AS b";

export const attached: Case[] = [
  {
    name: "a transaction that only reads an attached file does not wait for that file's writer",
    ways: likeStock,
    async run({ connect, create }) {
      const other = create("other.db", fifty);
      const [a, b] = await Promise.all([connect(), connect({ file: other })]);
      await b.sql("BEGIN", "UPDATE t SET v = 0");
      await a.sql(
        `ATTACH '${other}' AS other`,
        "BEGIN",
        "INSERT INTO main.t SELECT v FROM other.t",
        "COMMIT",
      );
      expect(await a.values()).toEqual([50]);
    },
  },
  {
    name: "a connection that has attached a file switches neither to WAL",
    ways: likeStock,
    journals: ["default"],
    async run({ connect, create }) {
      const other = create("other.db", fifty);
      const a = await connect({ file: create("main.db", fifty) });
      await a.sql(`ATTACH '${other}' AS other`, ...move);
      const b = await a.sibling({ file: create("script.db", fifty) });
      await b.ask("script", [`ATTACH '${other}' AS other`, ...move].join(";"));
      for (const db of [a, b])
        expect([await db.pragma("main.journal_mode"), await db.pragma("other.journal_mode")]).toEqual([
          "delete",
          "delete",
        ]);
    },
  },
  {
    name: "an attached database in memory does not stop the switch to WAL",
    ways: anyLoader,
    journals: ["default"],
    async run({ connect }) {
      const a = await connect();
      await a.sql("ATTACH ':memory:' AS other", "INSERT INTO t VALUES (1)");
      expect(await a.pragma("main.journal_mode")).toBe("wal");
    },
  },
  {
    name: "a commit across two files is whole or absent, at whichever sync its process is killed",
    ways: likeStock,
    journals: ["default"],
    slow: true,
    needs: () => process.platform === "linux",
    async run({ connect, connectAnew, create, folder }) {
      const library = join(folder, "kill-at-sync.so");
      execFileSync("cc", ["-shared", "-fPIC", "-o", library, join(import.meta.dirname, "../kill-at-sync.c")]);
      const survivor = await connect();
      const outcomes = new Set();
      for (let sync = 1, killed = true; killed; sync++) {
        const file = create(`main${sync}.db`, fifty);
        const attach = `ATTACH '${create(`other${sync}.db`, fifty)}' AS other`;
        const variables = { KILL_AT_SYNC: String(sync) };
        const victim = await connectAnew({ file, variables }, { LD_PRELOAD: library });
        killed = await victim.sql(attach, ...move).then(
          () => false,
          (error) => (
            expect(error.message).toContain("The peer has ended"),
            victim.peer.exited.then(() => true)
          ),
        );
        const db = await survivor.sibling({ file });
        outcomes.add(String(await db.sql(attach, "BEGIN", balances)));
      }
      expect([...outcomes]).toEqual(["50,50", "40,60"]);
    },
  },
  ...["main", "other"].map((inWal): Case => ({
    name: `a commit across two files warns once if the ${inWal} one is in WAL, and no other commit does`,
    ways: queued,
    journals: ["delete"],
    async run({ connectAnew, create }) {
      const [file, other] = ["main", "other"].map((name) =>
        create(`${name}.db`, fifty, name === inWal ? "wal" : "delete"),
      );
      const a = await connectAnew({ file });
      await a.sql(`ATTACH '${other}' AS other`, "UPDATE main.t SET v = (SELECT v FROM other.t)");
      await a.sql("UPDATE other.t SET v = 50", "BEGIN", balances, "UPDATE other.t SET v = 50", "COMMIT");
      expect(a.peer.stderr()).toBe("");
      expect(await a.sql(...move, ...move, balances)).toEqual([[30, 70]]);
      expect(a.peer.stderr()).toMatch(/^[^\n]*main\.db also wrote to an attached file[^\n]*\n$/);
    },
  })),
];
