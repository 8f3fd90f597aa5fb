import { fileURLToPath } from "node:url";
import type { Program } from "../../daemon/starter.js";

/** The broker's garbage is short-lived, so a small young generation costs no speed and saves 30 MB a thread. */
const nodeFlags = ["--max-semi-space-size=2"];

/** How a client starts the broker of `file`. One that is started for SQL fails at once if it can run none. */
export function brokerProgram(file: string, purpose: "turns" | "sql" = "turns"): Program {
  let script: string | undefined;
  try {
    script = fileURLToPath(new URL("../broker/broker-main.js", import.meta.url));
  } catch {
    // A CommonJS bundle has no `import.meta`.
  }
  return { script, nodeFlags, args: [file, purpose], needsEnvironment: false };
}
