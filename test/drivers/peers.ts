import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { start, until } from "../support/processes.js";
import { condaProgram, lacks } from "../support/tools.js";

export const node24 = condaProgram("node24", "node");

export const betterSqlite3 = {
  name: "better-sqlite3",
  node: process.execPath,
  dropIn: `import Database from "fairgate/better-sqlite3";`,
  stock: `import Database from "better-sqlite3";`,
  busy: { name: "SqliteError", code: "SQLITE_BUSY" },
};

export const nodeSqlite = {
  name: "node:sqlite",
  node: node24!,
  dropIn: `import { DatabaseSync as Database } from "fairgate/node-sqlite";`,
  stock: `import { DatabaseSync as Database } from "node:sqlite";`,
  busy: { code: "ERR_SQLITE_ERROR", errcode: 5, errstr: "database is locked" },
};

export const drivers = lacks("Node 24", node24) ? [betterSqlite3] : [betterSqlite3, nodeSqlite];

const evaluator = `
  import { createInterface } from "node:readline";
  Object.assign(globalThis, { Database, file: process.argv[1], load: (name) => import(name) });
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      console.log(JSON.stringify({ value: await (0, eval)(JSON.parse(line)) }));
    } catch (error) {
      console.log(JSON.stringify({ error: { ...error, name: error.name, message: error.message } }));
    }
  }`;

/** A process that runs the code that it is given, in order, with `Database`, `file` and `load` at hand. */
export function peer(
  driver: typeof betterSqlite3 | typeof nodeSqlite,
  file: string,
  { stock = false, env = {} } = {},
) {
  const source = (stock ? driver.stock : driver.dropIn) + evaluator;
  const program = start(driver.node, ["--expose-gc", "--input-type=module", "--eval", source, file], { env });
  const answer = async (code: string) => {
    program.tell(JSON.stringify(code));
    return JSON.parse(await program.line());
  };
  return {
    ...program,
    async run(code: string) {
      const { value, error } = await answer(code);
      if (error) throw new Error(`${code} failed: ${error.message}`);
      return value;
    },
    async failure(code: string) {
      const { error } = await answer(code);
      if (!error) throw new Error(`${code} should have failed.`);
      return error;
    },
  };
}

/** A peer whose `db` is open on `file`, which has the table `t (v)`. */
export async function connected(driver, file: string, options = {}, env = {}) {
  const program = peer(driver, file, { env });
  await program.run(
    `db = new Database(file, ${JSON.stringify(options)}); db.exec("CREATE TABLE IF NOT EXISTS t (v)")`,
  );
  return program;
}

export const values = `db.prepare("SELECT v FROM t ORDER BY rowid").all().map((row) => row.v)`;
export const insert = (value: unknown, on = "db") =>
  `${on}.prepare("INSERT INTO t VALUES (?)").run(${JSON.stringify(value)})`;

export function untilHolder(file: string, pid: number | null) {
  return until(async () => ((await brokerStatus(file)).holder?.pid ?? null) === pid);
}
