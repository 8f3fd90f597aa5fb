/** Finds and loads the library that is built from native/. */
import { existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { FairgateError, messageOf } from "./errors.js";

/** The calls that Node 20 lacks. A negative result is an errno, as `util.getSystemErrorName` takes it. */
export interface SystemCalls {
  /** The effective uid of whoever connected this Unix socket. */
  peerUid(fd: number): number | undefined;
  /** It blocks for as long as the system's list of users takes to answer. */
  userName(uid: number): string | undefined;
  /** The descriptor of a TCP socket that is bound with SO_REUSEPORT, and not yet listening. */
  bindReused(ip: string, port: string): number;
  /** Has a TCP socket drop, unanswered, each packet that comes with a lower TTL. It does nothing but on Linux. */
  setMinTtl(fd: number, ttl: number): void;
  /** Not 0 if a read or an accept would not wait. */
  isReadable(fd: number): number;
  /** Takes a POSIX write lock, without waiting. It lasts until this process closes any descriptor of the file. */
  lockByte(fd: number, offset: number): number;
}

export interface Library<Functions = SystemCalls> {
  readonly path: string;
  readonly native: Functions;
}

function prebuiltFolder(): string {
  const musl = process.platform === "linux" && readFileSync("/proc/self/maps", "latin1").includes("ld-musl");
  return `prebuilt/${process.platform}-${process.arch}-${musl ? "musl" : "glibc"}`;
}

function locate(): string {
  if (process.env.FAIRGATE_EXTENSION) return resolve(process.env.FAIRGATE_EXTENSION);
  // A CommonJS bundle has no `import.meta`.
  const here = (import.meta as Partial<ImportMeta>).url;
  const inFolder = (folder: string) => fileURLToPath(new URL(`../../native/${folder}/fairgate.so`, here));
  if (!here || !existsSync(new URL("../../native", here)))
    throw new Error("a bundler has left it behind. Mark fairgate as external");
  if (existsSync(inFolder("build"))) return inFolder("build");
  if (existsSync(inFolder(prebuiltFolder()))) return inFolder(prebuiltFolder());
  throw new Error("it was not built. Install a C compiler, and run: npm rebuild fairgate");
}

let loaded: Library | string | undefined;

/** The library, or a clause that says why there is none. */
export function loadLibrary(): Library | string {
  if (loaded !== undefined) return loaded;
  try {
    const path = locate();
    const addon = { exports: {} as SystemCalls };
    process.dlopen(addon, path);
    return (loaded = { path, native: addon.exports });
  } catch (error) {
    return (loaded = `fairgate's native library did not load: ${messageOf(error).replace(/\.$/, "")}`);
  }
}

export function systemCallsOrNone(): SystemCalls | undefined {
  const library = loadLibrary();
  return typeof library === "string" ? undefined : library.native;
}

/** Throws if there is no library. `feature` is what the user asked for, such as a key of the config. */
export function systemCallsFor(feature: string): SystemCalls {
  const library = loadLibrary();
  if (typeof library !== "string") return library.native;
  throw new FairgateError("FAIRGATE_CONFIG", `${feature} cannot be used, since ${library}.`);
}
