import { now, pause } from "../core/alarm.js";
import { pollPauseMs } from "../core/backoff.js";
import { codeOf, FairgateError, messageOf } from "../core/errors.js";
import { duration } from "../core/text.js";
import { checkRuntimeDir, type RuntimeDir, Silent, Unavailable } from "./runtime-dir.js";
import { type Program, Starter } from "./starter.js";

/** Connects and waits up to `limitMs` to be greeted. Rejects with the system's error. */
export type Dial<T> = (limitMs: number) => Promise<T>;

/** What a failed connection says of the other end. Throws if trying again would not help. */
export function diagnose(error: unknown, runtimeDir: RuntimeDir): "absent" | "busy" {
  const code = codeOf(error);
  if (code === "ENOENT" || code === "ECONNREFUSED" || code === "ENOTSOCK") return "absent";
  // A full backlog, a process that is just leaving, or one that is slow to greet.
  if (["EAGAIN", "ECONNRESET", "EPIPE", "ETIMEDOUT"].includes(code)) return "busy";
  if (code === "EMFILE" || code === "ENFILE") {
    throw new FairgateError(
      "FAIRGATE_CONFIG",
      `Cannot connect to ${runtimeDir.folder}: no file descriptor is left (${code}). Raise the limit with ulimit -n.`,
    );
  }
  throw error instanceof FairgateError || error instanceof Unavailable
    ? error
    : new Unavailable(messageOf(error));
}

/**
 * Connects to the process that lives in `runtimeDir`. If there is none, it starts `program`, or gives
 * undefined if there is no program. Throws `Unavailable` if that fails or takes over `limitMs`.
 */
export async function reach<T>(
  runtimeDir: RuntimeDir,
  dial: Dial<T>,
  limitMs: number,
  program: Program,
): Promise<T>;
export async function reach<T>(
  runtimeDir: RuntimeDir,
  dial: Dial<T>,
  limitMs: number,
): Promise<T | undefined>;
export async function reach<T>(
  runtimeDir: RuntimeDir,
  dial: Dial<T>,
  limitMs: number,
  program?: Program,
): Promise<T | undefined> {
  const starter = program && new Starter(runtimeDir, program);
  const began = now();
  try {
    for (;;) {
      let found: "absent" | "busy" = "absent";
      try {
        if (checkRuntimeDir(runtimeDir)) return await dial(Math.max(began + limitMs - now(), 1000));
      } catch (error) {
        found = diagnose(error, runtimeDir);
      }
      if (found === "absent") {
        if (!starter) return undefined;
        starter.startIfNeeded();
      }
      const waitedMs = now() - began;
      if (waitedMs >= limitMs) {
        const Failure = found === "busy" ? Silent : Unavailable;
        throw new Failure(`nothing answered in ${runtimeDir.folder} for ${duration(waitedMs)}`);
      }
      await pause(pollPauseMs(waitedMs));
    }
  } finally {
    starter?.finish();
  }
}
