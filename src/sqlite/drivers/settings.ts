import { badOption, booleanOption, numberOption } from "../../core/options.js";
import { Option } from "../native.js";

/** What a drop-in adds to its driver's options. */
export interface TurnOptions {
  /** Switch the file to WAL before the first write, unless the program sets a journal mode. Default: true. */
  wal?: boolean | undefined;
  /** When a plain BEGIN takes its turn: "immediate", the default, at its first read; "deferred", at its first write. */
  begin?: "immediate" | "deferred" | undefined;
}

export interface Settings {
  readonly wal: boolean;
  readonly deferred: boolean;
  /** The operator's timeout, which outranks the program's: a program that cannot be edited has no other. */
  readonly forcedTimeoutMs: number | undefined;
}

export const defaultTimeoutMs = 60_000;

const switches = new Map([
  ...["1", "true", "on", "yes"].map((word) => [word, true] as const),
  ...["0", "false", "off", "no"].map((word) => [word, false] as const),
]);

function variable(name: string): string | undefined {
  const value = process.env[name]?.trim().toLowerCase();
  return value === "" ? undefined : value;
}

function walFromEnvironment(): boolean {
  const value = variable("FAIRGATE_WAL") ?? "1";
  const wal = switches.get(value);
  if (wal === undefined) throw badOption("FAIRGATE_WAL", "true or false", value);
  return wal;
}

export function settingsFrom(options: TurnOptions | undefined): Settings {
  const begin: unknown = options?.begin ?? variable("FAIRGATE_BEGIN") ?? "immediate";
  if (begin !== "immediate" && begin !== "deferred")
    throw badOption(
      options?.begin === undefined ? "FAIRGATE_BEGIN" : "begin",
      '"immediate" or "deferred"',
      begin,
    );
  const sync = variable("FAIRGATE_SYNC") ?? "shared";
  if (sync !== "shared" && sync !== "own") throw badOption("FAIRGATE_SYNC", '"shared" or "own"', sync);
  const forced = variable("FAIRGATE_TIMEOUT_MS");
  return {
    wal: options?.wal === undefined ? walFromEnvironment() : booleanOption("wal", options.wal, true),
    deferred: begin === "deferred",
    forcedTimeoutMs: forced === undefined ? undefined : numberOption("FAIRGATE_TIMEOUT_MS", forced, 0),
  };
}

/** The options for the extension. */
export function optionsOf({ deferred, forcedTimeoutMs }: Settings): number {
  return (deferred ? Option.deferred : 0) | (forcedTimeoutMs === undefined ? 0 : Option.forcedTimeout);
}

/** The options for the driver itself, which checks them and refuses what is not an object. */
export function withTimeout<T>(options: T, { forcedTimeoutMs }: Settings): T & { timeout: number } {
  if (options !== undefined && typeof options !== "object") return options as T & { timeout: number };
  const given = (options as { timeout?: number } | null | undefined)?.timeout;
  return { ...options, timeout: forcedTimeoutMs ?? given ?? defaultTimeoutMs };
}
