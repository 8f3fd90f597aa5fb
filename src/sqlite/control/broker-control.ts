/** Looking at a broker and stopping it. Both go by its socket: a pid means nothing across containers. */
import { within } from "../../core/deadline.js";
import { FairgateError } from "../../core/errors.js";
import { duration } from "../../core/text.js";
import { Silent, Unavailable } from "../../daemon/runtime-dir.js";
import { reach } from "../../daemon/reach.js";
import { canonicalFile, gateOf, inMemory } from "../file.js";
import { bodyOf, Type } from "../transport/frames.js";
import type { BrokerStatus, Greeting } from "../transport/messages.js";
import { queueStatus } from "./queue-status.js";
import { BrokerLink, helloFrom } from "../transport/broker-link.js";

export type { BrokerStatus } from "../transport/messages.js";

const answerWaitMs = 5000;
/** Longer than a broker takes to drain its queue and give up on a statement. */
const stopWaitMs = 20_000;

interface Reached {
  link: BrokerLink;
  greeting: Greeting;
}

async function find(file: string): Promise<Reached | undefined> {
  if (file === inMemory) return undefined;
  const runtimeDir = gateOf(file);
  const dial = async (limitMs: number): Promise<Reached> => {
    const link = new BrokerLink(runtimeDir, helloFrom(false, 1), limitMs);
    return { link, greeting: await link.greeted };
  };
  try {
    return await reach(runtimeDir, dial, answerWaitMs);
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `Cannot reach the broker of ${file}: ${error.message}.`,
      "not-started",
      { cause: error },
    );
  }
}

/** Gives the answer's body, or undefined if the broker hangs up. */
async function ask({ link, greeting }: Reached, type: number, limitMs: number): Promise<unknown> {
  const answer = new Promise((resolve) => {
    link.listener = {
      onFrame: (frame) => {
        resolve(bodyOf(frame));
      },
      onEnd: () => {
        resolve(undefined);
      },
    };
    link.send({ type, flags: 0, id: 1, wait: 0, run: 0 }, "", true);
  });
  try {
    return await within(answer, limitMs, () => {
      const message = `The broker (pid ${String(greeting.pid)}) did not answer for ${duration(limitMs)}.`;
      throw new FairgateError("FAIRGATE_CONNECTION_LOST", message, "not-started", { cause: new Silent() });
    });
  } finally {
    link.close();
  }
}

/** With no broker, `holder` and `stats` come from the queue alone. */
export async function brokerStatus(target: string): Promise<BrokerStatus> {
  const file = canonicalFile(target);
  const broker = await find(file);
  const status = broker && ((await ask(broker, Type.status, answerWaitMs)) as BrokerStatus | undefined);
  if (status) return status;
  const { holder, stats } = queueStatus(file);
  return { running: false, pid: null, clients: 0, holder, stats };
}

/** Resolves when the broker has drained its queue and let go of the file. False if there was none. */
export async function stopBroker(target: string, { unlessSupervised = false } = {}): Promise<boolean> {
  const file = canonicalFile(target);
  const broker = await find(file);
  if (!broker) return false;
  if (unlessSupervised && broker.greeting.supervised) {
    broker.link.close();
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `${file} is already served, by pid ${String(broker.greeting.pid)}.`,
    );
  }
  await ask(broker, Type.stop, stopWaitMs);
  return true;
}
