/** A client that sends exactly the messages that a test gives. It is built on node-postgres's codec, not on ours. */
import { createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { connect } from "node:net";
import { parse, serialize } from "pg-protocol";
import { onTestFinished } from "vitest";

export const Q = serialize.query;
export const P = (name: string, text: string) => serialize.parse({ name, text });
export const B = (statement: string, values: string[] = [], portal = "") =>
  serialize.bind({ statement, values, portal });
export const D = (name: string, type: "S" | "P" = "S") => serialize.describe({ type, name });
export const E = (portal = "", rows = 0) => serialize.execute({ portal, rows });
export const C = (name: string) => serialize.close({ type: "S", name });
export const S = Buffer.from(serialize.sync());
export const H = Buffer.from(serialize.flush());
export const copyData = (text: string) => serialize.copyData(Buffer.from(text));
export const { copyDone, copyFail, cancel } = serialize;

export function ints(...values: number[]) {
  const bytes = Buffer.alloc(4 * values.length);
  values.forEach((value, index) => bytes.writeInt32BE(value, 4 * index));
  return bytes;
}

/** The fast path, with arguments as text. The codec does not know its result, which reads as "error undefined". */
export function functionCall(id: number, ...values: string[]) {
  const parts = values.flatMap((value) => [ints(value.length), Buffer.from(value)]);
  // The first two bytes of the count stand for an empty list of formats.
  const body = Buffer.concat([ints(id, values.length), ...parts, Buffer.alloc(2)]);
  return Buffer.concat([Buffer.from("F"), ints(body.length + 4), body]);
}

export function startup(parameters: Record<string, string>, version = 0x30000) {
  const body = Buffer.from(`${Object.entries(parameters).flat().join("\0")}\0\0`);
  return Buffer.concat([ints(body.length + 8, version), body]);
}

/** A reply in a few words. */
function brief(reply: any): string {
  if (reply.name === "error" || reply.name === "notice") return `${reply.name} ${reply.code}`;
  if (reply.name === "dataRow") return `row ${reply.fields.map(String).join("|")}`;
  if (reply.name === "rowDescription") return `columns ${reply.fields.map((it: any) => it.name).join("|")}`;
  if (reply.name === "notification") return `notification ${reply.channel} ${reply.payload}`;
  if (reply.name === "readyForQuery") return `ready ${reply.status}`;
  if (reply.name === "parameterStatus") return `status ${reply.parameterName}=${reply.parameterValue}`;
  return reply.name === "commandComplete" ? reply.text : reply.name;
}

/** A socket on which nothing has been said. */
export async function rawSocket(port: number) {
  const socket = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  const closed = new Promise((resolve) => socket.once("close", resolve));
  await once(socket, "connect");
  return { socket, closed };
}

/** Logs in by md5, or with no password. */
export async function rawClient(
  port: number,
  parameters: Record<string, string> = {},
  opened?: Awaited<ReturnType<typeof rawSocket>>,
) {
  const { socket, closed } = opened ?? (await rawSocket(port));
  const replies: any[] = [];
  const events = new EventEmitter();
  void parse(socket, (reply) => replies.push(reply) && events.emit("reply"));
  void closed.then(() => replies.push({ name: "closed" }) && events.emit("reply"));
  const send = (...messages: Buffer[]) => void socket.write(Buffer.concat(messages));

  async function next() {
    if (replies.length === 0) await once(events, "reply");
    return replies[0].name === "closed" ? replies[0] : replies.shift();
  }

  /** The replies up to the `count`th that starts with `last`, or to the close. */
  async function read(last = "ready", count = 1) {
    const seen: string[] = [];
    while (count > 0 && seen.at(-1) !== "closed") {
      seen.push(brief(await next()));
      if (seen.at(-1)!.startsWith(last)) count--;
    }
    return seen;
  }

  send(startup({ user: "app", database: "appdb", ...parameters }));
  const md5 = (...parts: (string | Buffer)[]) =>
    parts.reduce((h, part) => h.update(part), createHash("md5")).digest("hex");
  let key = { processID: 0, secretKey: 0 };
  for (let reply = await next(); reply.name !== "readyForQuery"; reply = await next()) {
    if (reply.name === "error" || reply.name === "closed") throw reply;
    if (reply.name === "backendKeyData") key = reply;
    if (reply.salt) send(serialize.password(`md5${md5(md5("app-secretapp"), reply.salt)}`));
  }
  return {
    socket,
    closed,
    key,
    send,
    next,
    read,
    /** Sends the messages, and reads to the last ReadyForQuery that they call for. */
    run(...messages: Buffer[]) {
      send(...messages);
      return read(
        "ready",
        messages.filter((message) => "SQ".includes(String.fromCharCode(message[0]))).length,
      );
    },
    /** Resolves when the request has been dealt with. */
    async cancel(secret = key.secretKey) {
      const other = await rawSocket(port);
      other.socket.resume().write(cancel(key.processID, secret));
      await other.closed;
    },
  };
}
