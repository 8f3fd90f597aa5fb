import { printable } from "../../../core/text.js";
import { commandComplete, notice, utf8 } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { consoleName } from "../config/entries.js";
import type { Database } from "../pool/database.js";
import type { ClientInfo } from "../relay/client-info.js";
import type { View } from "../view.js";
import { shows } from "./show.js";
import { table, text } from "./table.js";

/** "clients" waits until all have left. "servers" waits only for those that have a backend, or are queued for one. */
export type Shutdown = "clients" | "servers" | "now";

export interface Controls extends View {
  /** These two throw, and change nothing, if the config has a fault. `set` gives its warnings. */
  reload(): void;
  set(key: string, value: string): readonly string[];
  /** Resolves when every backend concerned has closed. If the sender cancels it, the pause is called off. */
  pause(sender: ClientInfo, database?: Database): Promise<void>;
  /** Resolves when every backend that is due to close has done so. */
  waitClose(sender: ClientInfo, database?: Database): Promise<void>;
  resume(database?: Database): void;
  kill(database: Database): void;
  shutDown(how: Shutdown): void;
  /** Frees for a successor what a shutdown has kept open. Throws unless one is under way. */
  handOver(): void;
  /** Only a shared pool's proxy has this. */
  readonly share: ((request: string) => string) | undefined;
}

const usage = [
  `SHOW ${["HELP", ...shows.keys()].join("|")}`,
  "SET key = value",
  "RELOAD",
  "PAUSE [db]",
  "RESUME [db]",
  "DISABLE db",
  "ENABLE db",
  "RECONNECT [db]",
  "WAIT_CLOSE [db]",
  "KILL [db]",
  "KILL_CLIENT id",
  "SHUTDOWN [WAIT_FOR_SERVERS|WAIT_FOR_CLIENTS]",
  "HANDOVER",
];

const shutdowns = new Map<string | undefined, Shutdown>([
  [undefined, "now"],
  ["WAIT_FOR_SERVERS", "servers"],
  ["WAIT_FOR_CLIENTS", "clients"],
]);

/** What drivers set or ask for as they connect. Anybody may set one, and nothing changes. */
const driverSettings = new Map(
  Object.entries({
    client_encoding: "UTF-8",
    datestyle: "ISO",
    default_transaction_isolation: "read committed",
    extra_float_digits: "1",
    standard_conforming_strings: "on",
    timezone: "GMT",
  }),
);

const word = String.raw`"(?:[^"]|"")+"|[^\s;"']+`;
const commandSyntax = new RegExp(String.raw`^(\w+)(?:\s+(${word}))?\s*;?$`);
const setSyntax = new RegExp(
  String.raw`^set\s+(\w+|"\w+")(?:\s*=\s*|\s+to\b\s*)('(?:[^']|'')*'|${word})\s*;?$`,
  "i",
);

function unquote(written: string): string {
  const [quote] = /^["']/.exec(written) ?? [];
  return quote ? written.slice(1, -1).replaceAll(quote + quote, quote) : written;
}

/** The replies to one command, without ReadyForQuery. */
export async function runCommand(
  controls: Controls,
  sql: string,
  info: ClientInfo,
  isAdmin: boolean,
): Promise<Buffer[]> {
  const [, key, value] = setSyntax.exec(sql.trim()) ?? [];
  if (key !== undefined && value !== undefined) {
    const notes = set(controls, unquote(key).toLowerCase(), unquote(value), info, isAdmin);
    return [...notes.map((note) => notice(note)), commandComplete("SET")];
  }
  const invalid = new ProtocolError(`invalid command '${printable(sql, 60)}', use SHOW HELP;`);
  const [, first = "", second] = commandSyntax.exec(sql.trim()) ?? [];
  const verb = first.toUpperCase();
  const argument = second === undefined ? undefined : unquote(second);
  if (verb === "SHOW" || verb === "SELECT") {
    const rows = show(controls, argument ?? "", isAdmin);
    if (!rows) throw invalid;
    return [...rows, commandComplete("SHOW")];
  }
  if (verb === "") throw invalid;
  if (!isAdmin) throw new ProtocolError("admin access needed");
  if (verb === "SHARE" && controls.share) {
    const answer = controls.share(argument ?? "");
    return [...table([answer], { answer: text(() => answer) }), commandComplete(verb)];
  }
  const action = actionFor(controls, info, verb, argument);
  if (!action) throw invalid;
  controls.pools.log(`${info.label} runs ${printable(sql.trim(), 100)}`);
  await action();
  return [commandComplete(verb)];
}

function show(view: View, name: string, isAdmin: boolean): Buffer[] | undefined {
  const keyword = name.toUpperCase();
  const setting = driverSettings.get(name.toLowerCase());
  if (setting !== undefined) return table([setting], { [name.toLowerCase()]: text(() => setting) });
  if (keyword === "HELP") return table(usage, { command: text((line) => line) });
  if (keyword === "FDS") throw noTakeover("SHOW FDS");
  return shows.get(keyword)?.(view, isAdmin);
}

/** Gives the notices for the client. */
function set(
  controls: Controls,
  key: string,
  value: string,
  info: ClientInfo,
  isAdmin: boolean,
): readonly string[] {
  if (driverSettings.has(key)) return [`SET ${key} is ignored at the console`];
  if (key === "application_name") {
    controls.clients.atConsole.set(info, utf8(value).slice(0, 63));
    return [];
  }
  if (!isAdmin) throw new ProtocolError("admin access needed");
  if (controls.share) throw new ProtocolError("a shared pool takes its settings from the pools that use it");
  const warnings = controls.set(key, value);
  controls.pools.log(`${info.label} has set ${key}`);
  return warnings;
}

function actionFor(
  controls: Controls,
  sender: ClientInfo,
  verb: string,
  argument?: string,
): (() => unknown) | undefined {
  const { pools, clients } = controls;
  const named = (): Database | undefined => {
    if (argument === undefined) return undefined;
    if (argument === consoleName) throw new ProtocolError(`${verb} does not apply to the console`);
    const database = pools.database(argument);
    if (!database) throw new ProtocolError(`no such database: ${printable(argument, 63)}`);
    return database;
  };
  const how = shutdowns.get(argument?.toUpperCase());
  switch (verb) {
    case "RELOAD":
      return argument === undefined ? controls.reload.bind(controls) : undefined;
    case "PAUSE":
      return controls.pause.bind(controls, sender, named());
    case "RESUME":
      return controls.resume.bind(controls, named());
    case "WAIT_CLOSE":
      return controls.waitClose.bind(controls, sender, named());
    case "SHUTDOWN":
      return how && controls.shutDown.bind(controls, how);
    case "HANDOVER":
      return argument === undefined ? controls.handOver.bind(controls) : undefined;
    case "RECONNECT":
      return () => {
        for (const pool of pools.all(named())) pool.reconfigure("RECONNECT");
      };
    case "KILL":
      return () => {
        const one = named();
        for (const database of one ? [one] : pools.databases.values()) controls.kill(database);
      };
    case "KILL_CLIENT":
      return () => {
        if (!/^\d+$/.test(argument ?? ""))
          throw new ProtocolError("KILL_CLIENT takes an id from SHOW CLIENTS");
        if (!clients.kill(Number(argument))) throw new ProtocolError("client not found");
      };
    case "DISABLE":
    case "ENABLE":
      return () => {
        const database = named();
        if (!database) throw new ProtocolError(`${verb} needs the name of a database`);
        database.disabled = verb === "DISABLE";
      };
    case "SUSPEND":
      throw noTakeover(verb);
    default:
      return undefined;
  }
}

function noTakeover(command: string): ProtocolError {
  return new ProtocolError(
    `${command} is not supported: no process takes over this one's sockets. Restart with so_reuseport, or use PAUSE`,
    "0A000",
  );
}
