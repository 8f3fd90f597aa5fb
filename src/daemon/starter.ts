/**
 * The client's side of starting a background process.
 *
 * A thousand clients may find none at the same moment. The one that makes the `starting` marker starts
 * it, and the others wait. The marker only saves work: the process's own lock decides (D2).
 */
import type * as ChildProcesses from "node:child_process";
import { closeSync, existsSync, lstatSync, mkdirSync, openSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { codeOf, messageOf } from "../core/errors.js";
import { type RuntimeDir, isMine, makeRuntimeDir, Unavailable } from "./runtime-dir.js";
import { bareEnvironment, inheritableDescriptors, neutralEnvironment } from "./inheritance.js";
import { lastWords } from "./log.js";

export interface Program {
  /** The script's path, or undefined if it is not known. */
  readonly script: string | undefined;
  readonly nodeFlags: readonly string[];
  readonly args: readonly string[];
  /** False if it is to have only the variables that it cannot run without. */
  readonly needsEnvironment?: boolean;
}

/** A marker older than this was left by a client that died. */
const staleMarkerMs = 3000;

/** These end a process from outside, and say nothing about the next try. Any other signal is a crash. */
function isOutsideSignal(signal: string | null): boolean {
  return signal === "SIGKILL" || signal === "SIGTERM" || signal === "SIGINT" || signal === "SIGHUP";
}

export class Starter {
  readonly #runtimeDir: RuntimeDir;
  readonly #program: Program;
  #marker: string | undefined;
  #failure: string | undefined;

  constructor(runtimeDir: RuntimeDir, program: Program) {
    this.#runtimeDir = runtimeDir;
    this.#program = program;
  }

  /** Call this each time that nothing answers. Throws `Unavailable` once starting has failed. */
  startIfNeeded(): void {
    if (this.#failure !== undefined) throw new Unavailable(this.#failure);
    const { script } = this.#program;
    if (script === undefined || !existsSync(script)) {
      throw new Unavailable(
        "its program is missing, as happens when a bundler (Next.js, esbuild, webpack) inlines fairgate; " +
          'mark the package as external, as in serverExternalPackages: ["fairgate"]',
      );
    }
    try {
      if (this.#claim()) this.#spawn(script);
    } catch (error) {
      throw error instanceof Unavailable ? error : new Unavailable(messageOf(error));
    }
  }

  /** Call this when the wait is over, whichever way. */
  finish(): void {
    if (this.#marker !== undefined) removeMarker(this.#marker);
    this.#marker = undefined;
  }

  #claim(): boolean {
    const mine = isMine(this.#runtimeDir);
    if (mine) makeRuntimeDir(this.#runtimeDir);
    // Root makes nothing in another user's folder, so root's clients agree among themselves elsewhere.
    const marker = mine
      ? join(this.#runtimeDir.folder, "starting")
      : `/tmp/fairgate-starting-${Buffer.from(this.#runtimeDir.folder).toString("base64url").slice(-200)}`;
    const found = lstatSync(marker, { throwIfNoEntry: false });
    if (found) {
      // Anybody can make that name in /tmp, and keep it fresh.
      if (found.uid !== process.geteuid?.()) return true;
      if (Math.abs(Date.now() - found.mtimeMs) < staleMarkerMs) return false;
      if (!removeMarker(marker)) return true;
    }
    try {
      mkdirSync(marker);
    } catch (error) {
      return codeOf(error) !== "EEXIST";
    }
    this.#marker = marker;
    return true;
  }

  #spawn(script: string): void {
    const { spawn }: typeof ChildProcesses = process.getBuiltinModule("node:child_process");
    const { nodeFlags, args, needsEnvironment = true } = this.#program;
    const mine = isMine(this.#runtimeDir);
    // Anything inherited, a pipe or a lock above all, would keep others waiting for this process too. Node cannot
    // close a descriptor for its child, but it can put another in its place.
    const covered = inheritableDescriptors();
    const nothing = openSync("/dev/null", "r");
    const stdio = Array.from({ length: Math.max(2, ...covered) + 1 }, (_, descriptor) =>
      covered.includes(descriptor) ? nothing : "ignore",
    );
    let child: ChildProcesses.ChildProcess;
    try {
      child = spawn(process.execPath, [...nodeFlags, script, ...args], {
        detached: true,
        stdio,
        cwd: "/",
        env: mine && needsEnvironment ? neutralEnvironment() : bareEnvironment(mine),
        ...(!mine && this.#runtimeDir.owner),
      });
    } finally {
      closeSync(nothing);
    }
    child.unref();
    child.on("error", (error) => (this.#failure = error.message));
    child.on("exit", (status, signal) => {
      this.finish();
      // It exits with 0 when another has the lock.
      if (status === 0 || isOutsideSignal(signal)) return;
      this.#failure =
        lastWords(this.#runtimeDir, child.pid ?? 0) ??
        `${script} ended with ${signal ?? `status ${String(status)}`} when run as uid ${String(this.#runtimeDir.owner.uid)}`;
    });
  }
}

/** False if the marker is still there. */
function removeMarker(marker: string): boolean {
  try {
    rmdirSync(marker);
    return true;
  } catch (error) {
    return codeOf(error) === "ENOENT";
  }
}
