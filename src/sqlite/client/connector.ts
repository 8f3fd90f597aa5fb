import { now, pause } from "../../core/alarm.js";
import { backoffMs } from "../../core/backoff.js";
import { FairgateError } from "../../core/errors.js";
import { Unavailable } from "../../daemon/runtime-dir.js";
import { isRestricted } from "../../daemon/inheritance.js";
import { reach } from "../../daemon/reach.js";
import { brokerProgram } from "../transport/broker-program.js";
import { gateIsOff, warnDirect } from "../direct-mode.js";
import { fileIdOf, fileMoved, inMemory, usableGateOf } from "../file.js";
import { BrokerLink, helloFrom } from "../transport/broker-link.js";
import type { LinkListener } from "../transport/link.js";
import type { HandleLink } from "./handle-link.js";
import type { Settings } from "./settings.js";

/** A start takes a tenth of a second, but far longer while a thousand processes start beside it. */
export const minStartWaitMs = 10_000;
const headStartMs = 100;
const firstRetryMs = 2000;
const maxRetryMs = 60_000;

/** Finds a handle's way to its file each time that it needs one: through the gate if it can, else direct. */
export class Connector {
  mode: "gate" | "local" | "direct" = "direct";
  /** The identity of the handle's file, once it is open. */
  fileId: string | null = null;
  /** The identity of the file that the broker had open when it greeted us. */
  brokerFileId: string | null = null;
  readonly file: string;
  readonly #settings: Settings;
  #retries = 0;
  #retryAt = Infinity;

  constructor(file: string, settings: Settings) {
    this.file = file;
    this.#settings = settings;
  }

  async connect(listener: LinkListener): Promise<HandleLink> {
    const { file, fileId } = this;
    const { broker, maxWaiting } = this.#settings;
    if (fileId !== null && fileIdOf(file) !== fileId) throw fileMoved(file);
    const brokerLink = broker && file !== inMemory && !gateIsOff() ? await this.#tryBroker() : undefined;
    if (brokerLink) {
      brokerLink.listener = listener;
      this.mode = "gate";
      return brokerLink;
    }
    const { LocalLink } = await import("./local-link.js");
    const takesTurns = !gateIsOff() && !(broker && file === inMemory);
    const library = takesTurns && (await import("../native.js")).libraryOrProblem();
    if (!broker && typeof library === "string") this.#fallBack("There is no queue", library);
    const onUse = (): void => {
      if (now() < this.#retryAt) return;
      this.#tryBrokerAgain(() => {
        link.retire();
      });
    };
    const link = new LocalLink(
      { file, fileId, maxWaiting, takesTurns, onUse: broker ? onUse : undefined },
      listener,
    );
    this.mode = !broker && typeof library === "object" ? "local" : "direct";
    return link;
  }

  async #tryBroker(): Promise<BrokerLink | undefined> {
    // The broker may have stepped down for a client with fewer limits, which should start the next.
    if (this.mode === "gate" && isRestricted()) await pause(headStartMs);
    try {
      const waitMs = this.#settings.call.acquireTimeoutMs || maxRetryMs;
      return await this.#reachBroker(true, Math.max(waitMs, minStartWaitMs));
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      this.#fallBack("There is no broker", error.message);
      this.#retryAt = now() + this.#retryMs;
      return undefined;
    }
  }

  #fallBack(lack: string, cause: string): void {
    if (!this.#settings.fallback)
      throw new FairgateError(
        "FAIRGATE_CONFIG",
        `${lack} for ${this.file}, and fallback is false: ${cause}.`,
      );
    warnDirect(this.file, `${lack}: ${cause}`);
  }

  async #reachBroker(attach: boolean, limitMs: number): Promise<BrokerLink> {
    const runtimeDir = usableGateOf(this.file);
    const dial = async (waitMs: number): Promise<BrokerLink> => {
      const link = new BrokerLink(runtimeDir, helloFrom(attach, this.#settings.maxWaiting), waitMs);
      this.brokerFileId = (await link.greeted).fileId;
      return link;
    };
    return reach(runtimeDir, dial, limitMs, brokerProgram(this.file, "sql"));
  }

  get #retryMs(): number {
    return backoffMs(this.#retries, firstRetryMs, maxRetryMs);
  }

  /** Looks in the background, while writes go on. */
  #tryBrokerAgain(onFound: () => void): void {
    this.#retryAt = Infinity;
    this.#retries++;
    this.#reachBroker(false, firstRetryMs).then(
      (probe) => {
        probe.close();
        onFound();
      },
      () => (this.#retryAt = now() + this.#retryMs),
    );
  }
}
