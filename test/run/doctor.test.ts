import { join } from "node:path";
import { expect, test } from "vitest";
import { fairgate } from "../cli/fairgate.js";
import { start } from "../support/processes.js";
import { driver, folderWith, launchers, node, python, writer } from "./launchers.js";

test.for(launchers)(
  "doctor gives the level of each process under $name's launcher",
  async ({ run, name }) => {
    const cwd = folderWith({
      "job.py": `import sqlite3\nconn = sqlite3.connect("a.db")\nconn.execute("SELECT * FROM t").fetchall()\nprint("waiting", flush=True)\ninput()`,
      "job.cjs": `globalThis.db = ${driver}("a.db").exec("SELECT * FROM t"); console.log("waiting"); process.stdin.resume();`,
    });
    await start(writer("full"), ["a.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (v)"], { cwd }).output();
    const reader = (level: "full" | "order" | "none") => [writer(level), "a.db", "SELECT * FROM t", "wait"];
    const cases: [args: string[], expected: string][] = [
      [reader("full"), "full-writer full"],
      [reader("order"), "order-writer order"],
      [reader("none"), "none-writer none"],
      [[python, "job.py"], "python3 job.py full"],
      [[node, "job.cjs"], `node job.cjs ${name === "Node" ? "full" : "order"}`],
      [["--except", "./a.db", ...reader("full")], "full-writer none"],
      [["--only", "b.db", ...reader("order")], "order-writer none"],
      [["--only", "./a.db", ...reader("order")], "order-writer order"],
    ];
    const programs = cases.map(([args]) => run(args, { cwd }));
    try {
      await Promise.all(programs.map((program) => program.line()));
      const file = join(cwd, "a.db");
      const [json, text] = await Promise.all([fairgate("doctor", "--json", file), fairgate("doctor", file)]);
      const { processes } = JSON.parse(json.stdout) as {
        processes: { pid: number; command: string; level: string }[];
      };
      expect(processes.map(({ command, level }) => `${command} ${level}`).sort()).toEqual(
        cases.map(([, expected]) => expected).sort(),
      );
      for (const { pid, command, level } of processes)
        expect(text.stdout).toMatch(new RegExp(`^  level ${level}: ${command}, pid .*\\b${pid}\\b`, "m"));
    } finally {
      for (const program of programs) program.child.stdin.end();
      await Promise.all(programs.map((program) => program.ended));
    }
  },
);
