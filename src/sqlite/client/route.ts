import { now } from "../../core/alarm.js";
import { FairgateError } from "../../core/errors.js";
import { Unavailable } from "../../daemon/home.js";
import { reach } from "../../daemon/reach.js";
import { brokerProgram } from "../broker/program.js";
import { gateIsOff, warnDirect } from "../direct-mode.js";
import { fileIdOf, fileMoved, gateOf, inMemory, networkFileSystemOf } from "../file.js";
import { GateLink, helloFrom } from "./gate-link.js";
import type { Link, LinkListener } from "./link.js";
import type { Settings } from "./settings.js";

/** A start takes a tenth of a second, but far longer while a thousand processes start beside it. */
export const minStartWaitMs = 10_000;
const firstRetryMs = 2000;
const maxRetryMs = 60_000;

/** Finds a handle's way to its file each time that it needs one: through the gate if it can, else direct. */
export class Route {
  mode: "gate" | "direct" = "direct";
  /** The identity of the handle's file, once it is open. */
  fileId: string | null = null;
  /** The identity of the file that the broker had open when it greeted us. */
  brokerFileId: string | null = null;
  readonly file: string;
  readonly #settings: Settings;
  #retryMs = firstRetryMs;
  #retryAt = Infinity;

  constructor(file: string, settings: Settings) {
    this.file = file;
    this.#settings = settings;
  }

  async connect(listener: LinkListener): Promise<Link> {
    const { file, fileId } = this;
    if (fileId !== null && fileIdOf(file) !== fileId) throw fileMoved(file);
    if (file !== inMemory && !gateIsOff()) {
      try {
        const link = await this.#reachBroker(
          true,
          Math.max(this.#settings.call.acquireTimeoutMs || maxRetryMs, minStartWaitMs),
        );
        link.listener = listener;
        this.mode = "gate";
        return link;
      } catch (error) {
        if (!(error instanceof Unavailable)) throw error;
        if (!this.#settings.fallback) {
          throw new FairgateError(
            "FAIRGATE_CONFIG",
            `There is no broker for ${file}, and fallback is false: ${error.message}.`,
          );
        }
        warnDirect(file, `There is no broker: ${error.message}`);
        this.#retryAt = now() + this.#retryMs;
      }
    }
    const { DirectLink } = await import("./direct-link.js");
    const link = new DirectLink(file, fileId, this.#settings.maxWaiting, listener, () => {
      if (now() < this.#retryAt) return;
      this.#tryGateAgain(() => {
        link.retire();
      });
    });
    this.mode = "direct";
    return link;
  }

  async #reachBroker(attach: boolean, limitMs: number): Promise<GateLink> {
    const network = networkFileSystemOf(this.file);
    if (network) throw new Unavailable(`the file is on ${network}, where WAL is not safe`);
    const home = gateOf(this.file);
    const dial = async (waitMs: number): Promise<GateLink> => {
      const link = new GateLink(home, helloFrom(attach, this.#settings.maxWaiting), waitMs);
      this.brokerFileId = (await link.greeted).fileId;
      return link;
    };
    return reach(home, dial, limitMs, brokerProgram(this.file, "sql"));
  }

  /** Looks in the background, while writes go on. */
  #tryGateAgain(onFound: () => void): void {
    this.#retryAt = Infinity;
    this.#retryMs = Math.min(this.#retryMs * 2, maxRetryMs);
    this.#reachBroker(false, firstRetryMs).then(
      (probe) => {
        probe.close();
        onFound();
      },
      () => (this.#retryAt = now() + this.#retryMs),
    );
  }
}
