import { execFileSync, spawnSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { join } from "node:path";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { opened } from "./databases.js";
import { root, startNode, until } from "./processes.js";
import { scratchFile } from "./scratch.js";

export const insert = "INSERT INTO t (v) VALUES (?)";
export const runaway =
  "INSERT INTO t (v) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";

/** A handle, through the gate, on a database with the table `t (v)`. */
export async function gated(file = scratchFile(), options = {}) {
  const db = await opened(file, { fallback: false, ...options });
  await db.run("CREATE TABLE IF NOT EXISTS t (v)");
  return { file, db };
}

export async function valuesIn(db) {
  return (await db.all("SELECT v FROM t ORDER BY rowid")).map((row) => row.v);
}

/** The URL of a built module, for a script that imports it. */
export function built(path: string) {
  return JSON.stringify(pathToFileURL(join(root, "dist", path)).href);
}

export async function brokerPid(file: string) {
  const { pid } = await brokerStatus(file);
  if (pid === null) throw new Error(`${file} has no broker.`);
  return pid;
}

/** The live processes that run `script` for `file`. */
export function pidsOf(script: "broker-main.js", file: string) {
  return execFileSync("ps", ["-axww", "-o", "pid=,args="], { encoding: "utf8" })
    .split("\n")
    .filter((line) => line.includes(`${script} ${file}`))
    .map((line) => parseInt(line));
}

/** A zombie counts as gone, since a container may have nobody to reap it, but only once all its threads are. */
export function isGone(pid: number) {
  const state = spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).stdout.trim();
  return state === "" || /^Z[^l]*$/.test(state);
}

/** Kills a process, and returns once it is gone, before this process's event loop can have noticed. */
export function killNow(pid: number) {
  process.kill(pid, "SIGKILL");
  while (!isGone(pid));
}

export function untilRunning(file: string, sql: string) {
  return until(async () => {
    const { holder } = await brokerStatus(file);
    return holder !== null && holder.heldMs > 100 && sql.startsWith(holder.sql.slice(0, 30)) && holder;
  });
}

/** A broker in the foreground, as `fairgate serve` runs it. */
export const serveScript = `
  import { serve } from ${built("sqlite/broker/serve.js")};
  await serve(process.argv[1], { foreground: true });`;

export async function served(file: string, server = startNode(serveScript, [file])) {
  await until(async () => (await brokerStatus(file)).pid === server.pid);
  return server;
}
