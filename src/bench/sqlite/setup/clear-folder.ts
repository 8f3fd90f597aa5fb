import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { stopBroker } from "../../../sqlite/control/broker-control.js";

const remove = (path: string) => {
  rmSync(path, { recursive: true, force: true, maxRetries: 5 });
};

/** Stops the brokers of a scratch folder's databases, and empties it. */
export async function clearFolder(folder: string): Promise<void> {
  for (const name of readdirSync(folder)) {
    if (name.endsWith(".db-gate")) await stopBroker(join(folder, name.slice(0, -"-gate".length)));
  }
  for (const name of readdirSync(folder)) remove(join(folder, name));
}

/** The same, and removes the folder. */
export async function sweep(folder: string): Promise<void> {
  try {
    await clearFolder(folder);
  } finally {
    remove(folder);
  }
}
