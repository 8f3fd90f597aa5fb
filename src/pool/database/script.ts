import type { CallSettings } from "../../core/options.js";
import { type Step, unsupported } from "./dialect.js";
import type { Session } from "./session.js";

/** One statement at a time, as psql does. Sent as one text they would be one transaction, which VACUUM refuses. */
export async function runScript(session: Session, call: CallSettings, steps: readonly Step[]): Promise<void> {
  try {
    for (const step of steps) await session.send([step], call);
    if (session.inTransaction)
      throw unsupported("The script left a transaction open, which was rolled back. End it with COMMIT.");
  } catch (error) {
    if (session.inTransaction)
      await session.send(session.dialect.plain.undo, session.settings).catch(() => undefined);
    throw Object.assign(error as Error, { outcome: "unknown" });
  }
}
