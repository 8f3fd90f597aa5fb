import { mkdtempSync, readdirSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { stopBroker } from "../../dist/sqlite/control/broker-control.js";

/** A folder that goes when the test ends, after the brokers of the databases in it have stopped. */
export function scratchFolder() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "fairgate-test-")));
  onTestFinished(async () => {
    for (const name of readdirSync(folder, { recursive: true, encoding: "utf8" })) {
      // A test may have spoiled the gate's folder on purpose, and then no broker lives there.
      if (name.endsWith("-gate")) await stopBroker(join(folder, name.slice(0, -5))).catch(() => undefined);
    }
    rmSync(folder, { recursive: true, force: true });
  });
  return folder;
}

/** The path of a database that does not exist yet. */
export function scratchFile(name = "test.db") {
  return join(scratchFolder(), name);
}
