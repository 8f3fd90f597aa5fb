import { Unavailable } from "../../daemon/runtime-dir.js";
import { reach } from "../../daemon/reach.js";
import { brokerProgram } from "../transport/broker-program.js";
import { BrokerLink, helloFrom } from "../transport/broker-link.js";
import { canonicalFile, inMemory, usableGateOf } from "../file.js";

/** A start takes a tenth of a second, but far longer while a thousand processes start beside it. */
const limitMs = 60_000;

/** Resolves once a broker answers for the file, starting one if need be. A failure's message is a clause. */
export async function ensureBroker(target: string, { needsEnvironment = false } = {}): Promise<void> {
  const file = canonicalFile(target);
  if (file === inMemory) throw new Unavailable("a database in memory has no gate");
  const runtimeDir = usableGateOf(file);
  const dial = async (waitMs: number): Promise<void> => {
    const link = new BrokerLink(runtimeDir, helloFrom(false, 1), waitMs);
    await link.greeted;
    link.close();
  };
  await reach(runtimeDir, dial, limitMs, { ...brokerProgram(file), needsEnvironment });
}
