/**
 * Starts the shared proxy, and leaves once it listens. The proxy is then no descendant of the worker that needed it
 * first, so a process manager that ends that worker's whole tree, as PM2 does, leaves it alone.
 */
import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { runtimeDirAt } from "../../daemon/runtime-dir.js";
import { lastWords, logToFile } from "../../daemon/log.js";

const runtimeDir = runtimeDirAt(process.argv[2] ?? "");
const main = fileURLToPath(new URL("shared-main.js", import.meta.url));
const child = spawn(process.execPath, [main, runtimeDir.folder], {
  detached: true,
  stdio: ["ignore", "pipe", "ignore"],
});

child.stdout.once("data", () => process.exit(0));
child.once("exit", (status, signal) => {
  // The worker looks for the cause under this process's pid.
  if (status !== 0)
    logToFile(runtimeDir)(
      lastWords(runtimeDir, child.pid ?? 0) ?? `it ended with ${signal ?? String(status)}`,
    );
  process.exit(status ?? 1);
});
