/** A connection's first messages: encryption, then a request to cancel or the startup parameters. */
import { printable } from "../../../core/text.js";
import type { Conversation } from "../../wire/conversation.js";
import { Fields } from "../../wire/fields.js";
import { fromUtf8, int32, message } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { Opening, Reply } from "../../wire/types.js";
import type { Config } from "../config/config.js";
import type { ClientInfo } from "../relay/client-info.js";
import { acceptDirectTls, acceptTls, offersTls } from "./encryption.js";

export type Startup =
  | { kind: "cancel"; key: string }
  /** Names are in lower case, and values are bytes. */
  | { kind: "login"; settings: Map<string, string> };

/** PostgreSQL's limit for the startup message. */
export const maxLoginBytes = 10_000;
/** The startup setting by which a shared pool's client gives its own `acquireTimeoutMs`. */
export const waitLimitSetting = "fairgate.acquire_timeout_ms";

const alwaysTracked = [
  "client_encoding",
  "datestyle",
  "timezone",
  "standard_conforming_strings",
  "application_name",
];

export async function readStartup(
  conversation: Conversation,
  info: ClientInfo,
  config: Config,
): Promise<Startup> {
  const { link } = conversation;
  const asked = new Set<number>();
  link.framer.typed = false;
  await acceptDirectTls(conversation, info, config);
  for (;;) {
    const bytes = await conversation.next();
    // This message has no type.
    const fields = new Fields(bytes, -1);
    const code = fields.int32();
    if (code === Opening.cancel)
      return { kind: "cancel", key: int32(fields.int32()) + int32(fields.int32()) };
    if (code !== Opening.tls && code !== Opening.gss) {
      link.framer.typed = true;
      return { kind: "login", settings: readParameters(code, fields, info, config) };
    }
    if (asked.has(code) || info.hasTls) throw new ProtocolError("encryption was asked for twice");
    // These bytes came in the clear, and may not be the client's.
    if (link.framer.heldBytes > 0) throw new ProtocolError("received unencrypted data after an SSL request");
    asked.add(code);
    const offers = code === Opening.tls && offersTls(config, info);
    link.send(Buffer.from(offers ? "S" : "N"));
    if (offers) await acceptTls(conversation, config);
  }
}

function readParameters(
  version: number,
  fields: Fields,
  info: ClientInfo,
  config: Config,
): Map<string, string> {
  if (version >>> 16 !== 3) {
    throw new ProtocolError(`unsupported frontend protocol ${version >>> 16}.${version & 0xffff}`, "0A000");
  }
  const given = new Map<string, string>();
  for (let name = fields.string(); name !== ""; name = fields.string()) given.set(name, fields.string());
  if (!fields.done) throw new ProtocolError("invalid startup packet layout");
  const take = (name: string): string => {
    const value = given.get(name) ?? "";
    given.delete(name);
    return value;
  };

  const extensions = [...given.keys()].filter((name) => name.startsWith("_pq_."));
  if (version !== Opening.version3 || extensions.length > 0) {
    const names = extensions.map((name) => `${name}\0`).join("");
    info.link.send(
      message(Reply.negotiateVersion, int32(Opening.version3) + int32(extensions.length) + names),
    );
    extensions.forEach(take);
  }
  info.user = fromUtf8(take("user"));
  info.database = fromUtf8(take("database")) || info.user;
  if (info.user === "") throw new ProtocolError("no user name in the startup packet", "28000");
  info.replication = readReplication(take("replication"));

  const { ignore_startup_parameters, track_extra_parameters } = config.settings;
  // As in PgBouncer, a tracked parameter is applied whatever the list of those to ignore says.
  const tracked = new Set([...alwaysTracked, ...track_extra_parameters.map((name) => name.toLowerCase())]);
  const ignored = new Set(
    ignore_startup_parameters.map((name) => name.toLowerCase()).filter((name) => !tracked.has(name)),
  );
  // A replication connection has a server of its own, which reads its options itself.
  const options = info.replication ? [] : parseOptions(take("options"), ignored.has("options"));
  const pairs = [
    ...options.filter(([name]) => !ignored.has("options") || tracked.has(name.toLowerCase())),
    ...given,
  ];
  const settings = new Map(pairs.map(([name, value]) => [name.toLowerCase(), value]));
  if (info.isOwner && settings.has(waitLimitSetting))
    info.waitLimitMs = Number(settings.get(waitLimitSetting));
  for (const name of [...ignored, waitLimitSetting]) if (name !== "options") settings.delete(name);
  if (config.settings.application_name_add_host) {
    settings.set("application_name", `${settings.get("application_name") ?? "app"} - ${info.place}`);
  }
  return settings;
}

/** PostgreSQL takes any start of true, false, yes and no. */
function readReplication(value: string): ClientInfo["replication"] {
  if (value === "database") return "logical";
  if (/^(t|tr|tru|true|y|ye|yes|on|1)$/i.test(value)) return "physical";
  if (/^(|f|fa|fal|fals|false|n|no|of|off|0)$/i.test(value)) return undefined;
  throw new ProtocolError(`invalid value for parameter "replication": "${printable(value, 40)}"`, "22023");
}

/** `-c name=value` and `--name=value`, parted by spaces that no backslash escapes. Anything else is a fault, unless `isIgnored`. */
function parseOptions(options: string, isIgnored: boolean): [string, string][] {
  const words = (options.match(/(?:\\.|[^ \t\n\r\\])+/gs) ?? []).map((word) => word.replace(/\\(.)/gs, "$1"));
  const pairs: [string, string][] = [];
  for (let word = words.shift(); word !== undefined; word = words.shift()) {
    const pair = /^-[c-]([^=]+)=(.*)$/s.exec(word === "-c" ? word + (words.shift() ?? "") : word);
    if (pair) pairs.push([(pair[1] ?? "").replaceAll("-", "_"), pair[2] ?? ""]);
    else if (!isIgnored)
      throw new ProtocolError("options takes only -c name=value and --name=value", "42601");
  }
  return pairs;
}
