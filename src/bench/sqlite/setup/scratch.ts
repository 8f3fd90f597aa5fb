// A folder, and the processes that work in it, which do not outlive this process however it ends.
// `dispose` clears them away. If this process dies first, the cleanup process sees its pipe close and does the same.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { leanEnvironment, startChild, type Child, type Program } from "../run/child.js";
import { sweep } from "./clear-folder.js";

export interface Scratch {
  readonly folder: string;
  /** Starts a Node script that speaks lines of JSON. */
  start(script: URL, nodeFlags?: string[]): Child;
  /** The same for any program. */
  startProgram(program: Program): Child;
  /** Ends the processes, and any broker of a `.db` file in the folder, and removes the folder. */
  dispose(): Promise<void>;
}

export async function createScratch(parent: string): Promise<Scratch> {
  const folder = mkdtempSync(join(parent, "fairgate-bench-"));
  // Detached, so that a signal to the whole process group spares it.
  const cleaner = spawn(
    process.execPath,
    [fileURLToPath(new URL("cleanup-main.js", import.meta.url)), folder],
    {
      detached: true,
      env: leanEnvironment(),
      stdio: ["pipe", "ignore", "ignore"],
    },
  );
  const cleanerGone = new Promise((resolve) => cleaner.on("close", resolve));
  try {
    await once(cleaner, "spawn");
  } catch (error) {
    await sweep(folder);
    throw error;
  }
  cleaner.stdin.on("error", () => undefined);

  const children = new Set<Child>();
  function startProgram(program: Program): Child {
    const child = startChild(program);
    const { pid } = child;
    if (pid === undefined) return child;
    children.add(child);
    cleaner.stdin.write(`+${pid}\n`);
    void child.ended.then(() => {
      children.delete(child);
      cleaner.stdin.write(`-${pid}\n`);
    });
    return child;
  }
  return {
    folder,
    startProgram,
    start: (script, nodeFlags = []) =>
      startProgram({
        command: process.execPath,
        args: [...nodeFlags, fileURLToPath(script)],
        env: leanEnvironment(),
      }),
    async dispose() {
      for (const child of children) child.kill();
      await Promise.all([...children].map((child) => child.ended));
      try {
        await sweep(folder);
      } finally {
        cleaner.kill("SIGKILL");
        await cleanerGone;
      }
    },
  };
}
