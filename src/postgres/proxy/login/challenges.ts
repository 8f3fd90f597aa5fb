/**
 * The server's side of each way to ask for a password.
 *
 * An unknown user, and one whose stored secret does not suit the method, go through the same steps as anybody else,
 * against a made-up secret, and fail where a wrong password would.
 */
import { createHmac, hash, randomBytes, randomInt, timingSafeEqual } from "node:crypto";
import { BoundedCache } from "../../../core/bounded-cache.js";
import { type Conversation, Hangup } from "../../wire/conversation.js";
import { Credentials, kindOfSecret, md5Answer, md5Secret } from "../../wire/credentials.js";
import { Fields } from "../../wire/fields.js";
import { authentication, fromUtf8, int32 } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import {
  challenge,
  deriveKeys,
  parseScramVerifier,
  scramMechanism,
  type ScramVerifier,
} from "../../wire/scram.js";
import { Auth, headerBytes, Request } from "../../wire/types.js";

/** A password may be a token, so PostgreSQL allows about as much. */
const maxPasswordBytes = 65_536;
const processKey = randomBytes(32);
/** Hashing a plain password takes milliseconds, so each is hashed once. */
const verifiers = new BoundedCache<Promise<ScramVerifier>>();

/** The same for the same words while the process lives, and of no use outside it. */
export function fingerprint(...words: string[]): Buffer {
  return createHmac("sha256", processKey).update(JSON.stringify(words)).digest();
}

function isSame(a: string, b: string): boolean {
  return timingSafeEqual(Buffer.from(hash("sha256", a)), Buffer.from(hash("sha256", b)));
}

function madeUp(user: string): string {
  return fingerprint("password", user).toString("hex");
}

async function ask(conversation: Conversation, kind: number, data = ""): Promise<Fields> {
  conversation.maxBytes = headerBytes + maxPasswordBytes;
  conversation.link.send(authentication(kind, data));
  const answer = await conversation.next();
  if (answer[0] === Request.terminate) throw new Hangup();
  if (answer[0] !== Request.password) throw new ProtocolError("expected a password message");
  return new Fields(answer);
}

export async function askPassword(conversation: Conversation): Promise<string> {
  return fromUtf8((await ask(conversation, Auth.password)).string());
}

/** Each gives what the login has shown of the password, or undefined if it was wrong. */
export async function byPassword(conversation: Conversation, user: string, secret: string | undefined) {
  const password = await askPassword(conversation);
  const stored = secret ?? madeUp(user);
  const verifier = parseScramVerifier(stored);
  // The hash is made whatever the kind of secret, so that the time taken does not tell which users exist.
  const keys = await deriveKeys(password, verifier?.salt ?? processKey, verifier?.iterations ?? 4096);
  const offered = kindOfSecret(stored) === "md5" ? md5Secret(user, password) : password;
  const isRight = verifier ? timingSafeEqual(keys.storedKey, verifier.storedKey) : isSame(offered, stored);
  return isRight && secret !== undefined ? new Credentials(user, { password }) : undefined;
}

/** The client salts its password with the name that it gave, which `auth_query` may have replaced. */
export async function byMd5(
  conversation: Conversation,
  user: string,
  secret: string | undefined,
  given: string,
) {
  const stored = secret ?? madeUp(user);
  const digest = kindOfSecret(stored) === "md5" ? stored : md5Secret(given, stored);
  const salt = int32(randomInt(2 ** 32));
  const answer = (await ask(conversation, Auth.md5, salt)).string();
  return isSame(answer, md5Answer(digest, salt)) && secret !== undefined
    ? Credentials.fromSecret(user, secret)
    : undefined;
}

export async function byScram(
  conversation: Conversation,
  user: string,
  secret: string | undefined,
  iterations: number,
) {
  const usable = secret !== undefined && kindOfSecret(secret) !== "md5";
  const stored = usable ? secret : madeUp(user);
  const given = parseScramVerifier(stored);
  const key = fingerprint("verifier", user, stored, String(iterations)).toString("base64");
  const salt = fingerprint("salt", user).subarray(0, 16);
  const verifier =
    given ?? (await (verifiers.get(key) ?? verifiers.keep(key, deriveKeys(stored, salt, iterations))));

  const first = await ask(conversation, Auth.sasl, `${scramMechanism}\0\0`);
  if (first.string() !== scramMechanism) throw new ProtocolError("the only SASL mechanism is SCRAM-SHA-256");
  const { serverFirst, finish } = challenge(first.take(first.int32()), verifier);
  const proof = finish((await ask(conversation, Auth.saslContinue, serverFirst)).take());
  if (!proof || !usable) return undefined;
  conversation.link.send(authentication(Auth.saslFinal, proof.serverFinal));
  return given ? new Credentials(user, { keys: proof.keys }) : Credentials.fromSecret(user, stored);
}
