/** SCRAM-SHA-256 (RFC 5802 and 7677) as PostgreSQL speaks it, from both sides. Only the client's binds its channel. */
import { createHmac, hash, pbkdf2, randomBytes, timingSafeEqual } from "node:crypto";
import { promisify } from "node:util";
import { ProtocolError } from "./protocol-error.js";

export const scramMechanism = "SCRAM-SHA-256";
export const boundMechanism = "SCRAM-SHA-256-PLUS";
/** The other side chooses the count, and must not be able to keep a core busy for minutes. */
export const maxScramIterations = 100_000;

/** What a server stores. It is not enough to log in with. */
export interface ScramVerifier {
  readonly iterations: number;
  readonly salt: Buffer;
  readonly storedKey: Buffer;
  readonly serverKey: Buffer;
}

/** Enough to log in to a server that stores the same verifier. */
export interface ScramKeys extends ScramVerifier {
  readonly clientKey: Buffer;
}

const hmac = (key: Buffer, text: string): Buffer => createHmac("sha256", key).update(text).digest();
const sha256 = (bytes: Buffer): Buffer => hash("sha256", bytes, "buffer");
const xor = (a: Buffer, b: Buffer): Buffer => Buffer.from(a.map((byte, index) => byte ^ (b[index] ?? 0)));
const newNonce = (): string => randomBytes(18).toString("base64");

export function parseScramVerifier(secret: string): ScramVerifier | undefined {
  const match = /^SCRAM-SHA-256\$([1-9]\d{0,9}):([\w+/=]+)\$([\w+/]{43}=):([\w+/]{43}=)$/.exec(secret);
  if (!match) return undefined;
  const field = (index: number): Buffer => Buffer.from(match[index] ?? "", "base64");
  return { iterations: Number(match[1]), salt: field(2), storedKey: field(3), serverKey: field(4) };
}

/** The slow step, which runs on the thread pool. */
export async function deriveKeys(password: string, salt: Buffer, iterations: number): Promise<ScramKeys> {
  if (iterations > maxScramIterations) {
    throw new ProtocolError(`SCRAM with ${iterations} iterations is over the limit of ${maxScramIterations}`);
  }
  const salted = await promisify(pbkdf2)(await normalized(password), salt, iterations, 32, "sha256");
  const clientKey = hmac(salted, "Client Key");
  return { iterations, salt, clientKey, storedKey: sha256(clientKey), serverKey: hmac(salted, "Server Key") };
}

/** PostgreSQL takes a password that SASLprep refuses as it is. */
async function normalized(password: string): Promise<string> {
  if (/^[ -~]*$/.test(password)) return password;
  const { default: saslprep } = await import("@mongodb-js/saslprep");
  try {
    return saslprep(password) || password;
  } catch {
    return password;
  }
}

/** The server's side. `finish` gives undefined for a wrong password. */
export function challenge(clientFirst: string, verifier: ScramVerifier) {
  const first = /^([ny],,)(n=[^,]*,r=([!-+\--~]+)(?:,.*)?)$/.exec(clientFirst);
  if (!first) throw new ProtocolError("malformed SCRAM message");
  const [, header = "", bare = "", clientNonce = ""] = first;
  const nonce = clientNonce + newNonce();
  const serverFirst = `r=${nonce},s=${verifier.salt.toString("base64")},i=${verifier.iterations}`;

  function finish(clientFinal: string): { serverFinal: string; keys: ScramKeys } | undefined {
    const final = /^(c=([^,]*),r=([^,]*)(?:,[^,]*)*?),p=([\w+/]{43}=)$/.exec(clientFinal);
    if (final?.[2] !== btoa(header) || final[3] !== nonce) throw new ProtocolError("malformed SCRAM message");
    const signed = `${bare},${serverFirst},${final[1] ?? ""}`;
    const clientKey = xor(Buffer.from(final[4] ?? "", "base64"), hmac(verifier.storedKey, signed));
    if (!timingSafeEqual(sha256(clientKey), verifier.storedKey)) return undefined;
    return {
      serverFinal: `v=${hmac(verifier.serverKey, signed).toString("base64")}`,
      keys: { ...verifier, clientKey },
    };
  }
  return { serverFirst, finish };
}

/**
 * The client's side. `answer` also gives the only last message that a true server can send. `binding` is the server's end
 * point, or "y" for a client that would have used it had the server offered, or "n".
 */
export function beginProof(
  keysFor: (salt: Buffer, iterations: number) => Promise<ScramKeys>,
  binding: Buffer | "y" | "n",
) {
  const [header, data] =
    typeof binding === "string" ? [`${binding},,`, []] : ["p=tls-server-end-point,,", [binding]];
  const nonce = newNonce();
  const bare = `n=,r=${nonce}`;

  async function answer(serverFirst: string): Promise<{ clientFinal: string; serverFinal: string }> {
    const first = /^r=([^,]+),s=([^,]+),i=([1-9]\d{0,9})(?:,|$)/.exec(serverFirst);
    if (!first?.[1]?.startsWith(nonce)) throw new ProtocolError("malformed SCRAM message");
    const keys = await keysFor(Buffer.from(first[2] ?? "", "base64"), Number(first[3]));
    const unsigned = `c=${Buffer.concat([Buffer.from(header), ...data]).toString("base64")},r=${first[1]}`;
    const signed = `${bare},${serverFirst},${unsigned}`;
    return {
      clientFinal: `${unsigned},p=${xor(keys.clientKey, hmac(keys.storedKey, signed)).toString("base64")}`,
      serverFinal: `v=${hmac(keys.serverKey, signed).toString("base64")}`,
    };
  }
  return { clientFirst: header + bare, answer };
}
