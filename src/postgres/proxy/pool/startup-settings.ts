/** What a client starts with. The server checks each new set of startup settings once, so most logins only ping it. */
import { BoundedCache } from "../../../core/bounded-cache.js";
import { ServerError } from "../../wire/fields.js";
import { parameterStatus } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Backend } from "../relay/backend.js";
import { replay } from "../session/session.js";
import { Values } from "../session/values.js";
import { refresh } from "./freshness.js";
import type { Pool } from "./pool.js";

export interface StartupSettings {
  readonly settings: Values;
  readonly reported: Values;
}

interface CacheEntry {
  checked: Promise<StartupSettings> | undefined;
  /** The last client's, which the next one shares if it has the same application_name and the server is the same. */
  last?: { name: string | undefined; server: string; startupSettings: StartupSettings };
}

interface Cache {
  readonly generation: number;
  readonly bySettings: BoundedCache<CacheEntry>;
  /** The logins that come while it is under way share it. */
  refreshing?: Promise<void> | undefined;
}

const caches = new WeakMap<Pool, Cache>();

export async function startupSettingsFor(
  pool: Pool,
  startup: ReadonlyMap<string, string>,
): Promise<StartupSettings> {
  // Many clients put their pid in their name, and any name is valid.
  const name = startup.get("application_name");
  const asked = new Values([...startup].filter(([key]) => key !== "application_name"));
  const cache = cacheOf(pool);
  const { bySettings } = cache;
  if (bySettings.get(asked.key)?.last) {
    await (cache.refreshing ??= refresh(pool)
      ?.then((isAfresh) => {
        // This may be another server, or a database that was made anew.
        if (isAfresh) bySettings.clear();
      })
      .finally(() => (cache.refreshing = undefined)));
  }
  const known = bySettings.get(asked.key) ?? bySettings.keep(asked.key, { checked: undefined });
  try {
    const checked = await (known.checked ??= pool.use((backend) => check(backend, asked)));
    const facts = serverFacts(pool, checked.settings);
    const server = facts.join();
    if (known.last?.server === server && known.last.name === name) return known.last.startupSettings;
    let { settings, reported } = checked;
    for (const [key, value] of facts) if (reported.map.has(key)) reported = reported.with(key, value);
    if (name !== undefined && !isConsole(reported))
      [settings, reported] = [
        settings.with("application_name", name),
        reported.with("application_name", name),
      ];
    known.last = { name, server, startupSettings: { settings, reported } };
    return known.last.startupSettings;
  } catch (error) {
    known.checked = undefined;
    throw error;
  }
}

function cacheOf(pool: Pool): Cache {
  const known = caches.get(pool);
  if (known?.generation === pool.generation) return known;
  const cache = { generation: pool.generation, bySettings: new BoundedCache<CacheEntry>() };
  caches.set(pool, cache);
  return cache;
}

/** What may have changed since the settings were checked. libpq chooses among its hosts by the first two. */
function serverFacts({ opener }: Pool, settings: Values): [string, string][] {
  if (!opener.route.latest) return [];
  const { role, version } = opener.route.latest;
  const facts: [string, string][] = [["in_hot_standby", role.standby ? "on" : "off"]];
  if (!role.standby && !settings.map.has("default_transaction_read_only")) {
    facts.push(["default_transaction_read_only", role.readOnly ? "on" : "off"]);
  }
  return version === undefined ? facts : [...facts, ["server_version", version]];
}

let lastStatus = { reported: Values.none, bytes: Buffer.alloc(0) };

/** Clients that log in one after another are mostly told the same. */
export function statusMessages(reported: Values): Buffer {
  if (lastStatus.reported !== reported) {
    lastStatus = {
      reported,
      bytes: Buffer.concat([...reported.map].map(([name, value]) => parameterStatus(name, value))),
    };
  }
  return lastStatus.bytes;
}

/** A line of [databases] may lead to a pooler's console, which has no settings to give a client. */
function isConsole(reported: Values): boolean {
  return reported.map.get("server_version")?.endsWith("/bouncer") === true;
}

async function check(backend: Backend, asked: Values): Promise<StartupSettings> {
  if (isConsole(backend.reported)) return { settings: backend.baseline, reported: backend.reported };
  const settings = new Map([...backend.baseline.map, ...asked.map]);
  try {
    // A value may build on the one before, as DateStyle=ISO keeps the order of day and month.
    await replay(backend, backend.baseline);
    await replay(backend, new Values(settings));
  } catch (error) {
    throw error instanceof ServerError ? new ProtocolError(error.message, error.code) : error;
  }
  // "utf-8" and "UTF8" are one setting, and clients that differ only so need no replay.
  for (const [name, value] of backend.reported.map) {
    if (asked.map.has(name.toLowerCase()) && /^[ -~]*$/.test(value)) settings.set(name.toLowerCase(), value);
  }
  backend.settings = new Values(settings);
  return { settings: backend.settings, reported: backend.reported };
}
