/** The client's side of a login. */
import type { TLSSocket } from "node:tls";
import { printable } from "../../core/text.js";
import { type Role, roleFromRow, roleFromStatus, roleSql } from "../hosts.js";
import { endPointOf } from "./channel-binding.js";
import type { Conversation } from "./conversation.js";
import { type Credentials, md5Answer } from "./credentials.js";
import { Fields, ServerError } from "./fields.js";
import { int32, message, opening, query, utf8 } from "./messages.js";
import { ProtocolError } from "./protocol-error.js";
import { beginProof, boundMechanism, scramMechanism } from "./scram.js";
import type { AuthMethod, Security } from "./security.js";
import { Auth, Opening, Reply, Request } from "./types.js";

export interface Greeting {
  readonly askedForPassword: boolean;
  readonly reported: Map<string, string>;
  readonly pid: number;
  /** The pid and the secret, as a request to cancel gives them back. */
  readonly cancelKey: string;
}

export async function logIn(
  conversation: Conversation,
  credentials: Credentials,
  parameters: Readonly<Record<string, string | undefined>>,
  security: Security | undefined,
): Promise<Greeting> {
  const pairs = Object.entries<string | undefined>({ user: credentials.user, ...parameters }).map(
    ([name, value]) => (value === undefined ? "" : `${name}\0${utf8(value)}\0`),
  );
  conversation.link.send(opening(Opening.version3, `${pairs.join("")}\0`));
  const askedForPassword = await authenticate(conversation, credentials, security);
  const reported = new Map<string, string>();
  let pid = 0;
  let cancelKey = "";
  for (;;) {
    const [type, fields] = await nextReply(conversation);
    if (type === Reply.ready) return { askedForPassword, reported, pid, cancelKey };
    if (type === Reply.parameterStatus) reported.set(fields.string(), fields.string());
    else if (type === Reply.backendKey) {
      pid = fields.int32();
      cancelKey = int32(pid) + fields.take();
    } else throw unexpected();
  }
}

/** The next message that is not a notice. An error is thrown. */
export async function nextReply(conversation: Conversation): Promise<[number, Fields]> {
  for (;;) {
    const reply = await conversation.next();
    if (reply[0] === Reply.error) throw new ServerError(reply);
    if (reply[0] !== Reply.notice) return [reply.readUInt8(0), new Fields(reply)];
  }
}

/** Runs `sql`, and gives its first row. Undefined if it gave none, or failed. */
export async function firstRow(
  conversation: Conversation,
  sql: string,
): Promise<(string | null)[] | undefined> {
  let row: (string | null)[] | undefined;
  conversation.link.send(query(sql));
  for (let reply = await conversation.next(); reply[0] !== Reply.ready; reply = await conversation.next()) {
    if (reply[0] === Reply.dataRow) row ??= new Fields(reply).valueList();
  }
  return row;
}

/** What the server is, for this login. Before PostgreSQL 14 it must be asked. */
export async function roleOf(conversation: Conversation, { reported }: Greeting): Promise<Role> {
  return roleFromStatus(reported) ?? roleFromRow((await firstRow(conversation, roleSql)) ?? []);
}

function unexpected(): ProtocolError {
  return new ProtocolError("the server broke the order of a login");
}

const methodsByRequest = new Map<number, AuthMethod>([
  [Auth.ok, "none"],
  [Auth.password, "password"],
  [Auth.md5, "md5"],
  [Auth.sasl, "scram-sha-256"],
]);

/** Decides how to answer the server's first request, before anything of the password is sent. Gives SCRAM's binding. */
function agree({ link }: Conversation, kind: number, data: string, security: Security | undefined) {
  const method = methodsByRequest.get(kind);
  const offered = kind === Auth.sasl ? data.split("\0") : [];
  if (!method || (kind === Auth.sasl && !offered.includes(scramMechanism))) {
    const name = kind === Auth.sasl ? printable(offered.join(" ").trim(), 60) : "GSS or SSPI";
    throw new ProtocolError(`the server asks for a login by ${name}, which is not supported`, "08001");
  }
  const asks = method === "none" ? "asks for no password" : `asks for a login by ${method}`;
  if (security?.methods?.includes(method) === false) {
    throw new ProtocolError(`the server ${asks}, which require_auth does not allow`, "08001");
  }
  const bindingMode = security?.channelBinding ?? "disable";
  if (bindingMode === "disable") return "n";
  const certificate = (link.socket as Partial<TLSSocket>).getPeerCertificate?.().raw;
  const isOffered = offered.includes(boundMechanism);
  const endPoint = certificate && isOffered ? endPointOf(certificate) : undefined;
  if (endPoint) return endPoint;
  if (bindingMode === "prefer") return certificate && !isOffered ? "y" : "n";
  let why = isOffered
    ? "the signature of the server's certificate names no hash"
    : "the server does not offer it";
  if (kind !== Auth.sasl) why = `the server ${asks}`;
  if (!certificate) why = "the connection has no TLS";
  throw new ProtocolError(`channel_binding is required, but ${why}`, "08001");
}

async function authenticate(
  conversation: Conversation,
  credentials: Credentials,
  security: Security | undefined,
): Promise<boolean> {
  async function next(): Promise<[number, string]> {
    const [type, fields] = await nextReply(conversation);
    if (type !== Reply.authentication) throw unexpected();
    return [fields.int32(), fields.take()];
  }
  async function exchange(answer: string, expected: number): Promise<string> {
    conversation.link.send(message(Request.password, answer));
    const [kind, data] = await next();
    if (kind !== expected) throw unexpected();
    return data;
  }

  const [kind, data] = await next();
  const binding = agree(conversation, kind, data, security);
  if (kind === Auth.ok) return false;
  if (kind === Auth.password) await exchange(`${utf8(credentials.password())}\0`, Auth.ok);
  else if (kind === Auth.md5) await exchange(`${md5Answer(credentials.md5(), data)}\0`, Auth.ok);
  else {
    const { clientFirst, answer } = beginProof(
      (salt, iterations) => credentials.keys(salt, iterations),
      binding,
    );
    const mechanism = typeof binding === "string" ? scramMechanism : boundMechanism;
    const first = `${mechanism}\0${int32(clientFirst.length)}${clientFirst}`;
    const { clientFinal, serverFinal } = await answer(await exchange(first, Auth.saslContinue));
    if ((await exchange(clientFinal, Auth.saslFinal)) !== serverFinal) {
      throw new ProtocolError("the server could not prove that it knows the password", "28000");
    }
    if ((await next())[0] !== Auth.ok) throw unexpected();
  }
  return true;
}
