import { now } from "../core/alarm.js";
import { printable } from "../core/text.js";

/**
 * Under an ORM the application's frame lies deep, and a deep stack on every borrow would cost a busy pool a fifth of
 * its throughput. So this many in each second are deep, and the rest are shallow.
 */
const deepPerSecond = 500;
const deepFrames = 24;
const shallowFrames = 2;
let second = 0;
let deepLeft = 0;

/** Where a connection was borrowed. V8 turns the frames into text only when `stack` is read. */
export class Origin {
  declare private readonly stack: unknown;
  #place: string | undefined;

  /** Records who called `entry`. */
  constructor(entry: (...args: never[]) => unknown) {
    const at = Math.floor(now() / 1000);
    if (at !== second) [second, deepLeft] = [at, deepPerSecond];
    const limit = Error.stackTraceLimit;
    // Not an assignment, which throws under --frozen-intrinsics.
    Reflect.set(Error, "stackTraceLimit", deepLeft-- > 0 ? deepFrames : shallowFrames);
    Error.captureStackTrace(this, entry);
    Reflect.set(Error, "stackTraceLimit", limit);
  }

  /** One on each line, as in an error's stack. */
  get frames(): string {
    return String(this.stack).split("\n").slice(1).join("\n");
  }

  /** The innermost frame of the application's own code, or else the innermost. */
  get place(): string {
    if (this.#place !== undefined) return this.#place;
    const frames = this.frames.split("\n");
    const own = frames.find((frame) => /:\d+/.test(frame) && !/node_modules|[( ]node:/.test(frame));
    const place = (own ?? frames[0] ?? "").replace(/^\s*at (async )?/, "");
    return (this.#place = printable(place, 300) || "an unknown place");
  }
}
