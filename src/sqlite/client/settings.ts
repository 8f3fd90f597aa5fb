import type { OpenOptions } from "../../core/database.js";
import {
  badOption,
  booleanOption,
  type CallSettings,
  numberOption,
  refuseUnknownOptions,
  timeoutNames,
  withTimeouts,
} from "../../core/options.js";
import { Flag, maxWaitingLimit } from "../transport/frames.js";

export interface Settings {
  readonly call: CallSettings;
  readonly maxWaiting: number;
  /** The request flags that carry `synchronous` and `foreignKeys`. */
  readonly flags: number;
  readonly readonly: boolean;
  readonly broker: boolean;
  readonly fallback: boolean;
  readonly exactlyOnce: boolean;
}

const defaults: CallSettings = {
  acquireTimeoutMs: 60_000,
  statementTimeoutMs: 15_000,
  idleInTransactionTimeoutMs: 30_000,
};
/** PostgreSQL's options do nothing here. They are allowed, so that only the URL differs from PostgreSQL. */
const names = [
  ...timeoutNames,
  "maxWaiting",
  "synchronous",
  "foreignKeys",
  "readonly",
  "broker",
  "fallback",
  "exactlyOnce",
  "max",
  "maxLifetimeMs",
  "deadPeerTimeoutMs",
  "target_session_attrs",
];

export function settingsFrom(options: OpenOptions): Settings {
  refuseUnknownOptions(options, names);
  const synchronous: unknown = options.synchronous ?? "full";
  const level = typeof synchronous === "string" ? synchronous.toLowerCase() : "";
  if (level !== "full" && level !== "normal")
    throw badOption("synchronous", '"full" or "normal"', synchronous);
  const foreignKeys = booleanOption("foreignKeys", options.foreignKeys, true);
  return {
    call: withTimeouts(defaults, options),
    maxWaiting: numberOption("maxWaiting", options.maxWaiting, 100_000, 1, maxWaitingLimit),
    flags: (level === "full" ? Flag.fullSync : 0) | (foreignKeys ? Flag.foreignKeys : 0),
    readonly: booleanOption("readonly", options.readonly, false),
    broker: booleanOption("broker", options.broker, true),
    fallback: booleanOption("fallback", options.fallback, true),
    exactlyOnce: booleanOption("exactlyOnce", options.exactlyOnce, false),
  };
}
