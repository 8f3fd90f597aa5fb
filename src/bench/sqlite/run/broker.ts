// The broker of a run. Started from here, it is never half started when the workers are killed, and so is
// always found and stopped.
import { messageOf } from "../../../core/errors.js";
import { open } from "../../../index.js";
import { brokerStatus } from "../../../sqlite/control/broker-control.js";
import { BrokerLink, helloFrom } from "../../../sqlite/transport/broker-link.js";
import { ensureBroker } from "../../../sqlite/control/ensure-broker.js";
import { gateIsOff } from "../../../sqlite/direct-mode.js";
import { canonicalFile, gateOf } from "../../../sqlite/file.js";

const greetingWaitMs = 20_000;

export interface HeldBroker {
  /** How many writes and turns its queue has let through since it was held. */
  served(): Promise<number>;
  release(): void;
}

/**
 * Starts a broker, and keeps it from idling out while the workers start. It holds a bare socket, since a
 * handle would keep the file open, and spare workers that reconnect the rebuilding of the WAL.
 */
export async function holdBroker(file: string): Promise<HeldBroker> {
  const direct = "fairgate would run direct, with no broker, so there is nothing to measure.";
  // For a fair race it has the workers' environment, with any library that slows their fsync. `open` tells of a failure.
  if (!gateIsOff()) await ensureBroker(file, { needsEnvironment: true }).catch(() => undefined);
  const db = await open(file, { fallback: false }).catch((cause: unknown) => {
    throw new Error(`${direct} ${messageOf(cause)}`, { cause });
  });
  const { mode } = db;
  await db.close();
  if (mode !== "gate") throw new Error(`${direct} Is FAIRGATE=off set?`);

  const acquired = async () => (await brokerStatus(file)).stats?.acquired ?? 0;
  const before = await acquired();
  const link = new BrokerLink(gateOf(canonicalFile(file)), helloFrom(false, 1), greetingWaitMs);
  await link.greeted;
  return {
    served: async () => (await acquired()) - before,
    release() {
      link.close();
    },
  };
}
