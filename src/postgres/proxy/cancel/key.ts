/**
 * The eight bytes by which a client may cancel, which it takes for a pid and a secret. Among peers they have the layout of
 * PgBouncer 1.21 and later, so that one group can hold both programs: bytes 1 and 2 are the `peer_id`, low byte first, and
 * the last two bits count the times that a request may still be forwarded.
 */
import { randomBytes, randomInt } from "node:crypto";
import { int32 } from "../../wire/messages.js";

const hopsMask = 3;

export function newKey(clientId: number, peerId: number): string {
  const key = randomBytes(8);
  if (peerId === 0) return int32(clientId) + key.toString("latin1", 4);
  // The pid stays positive, and above any real one.
  key[0] = randomInt(1, 128);
  key.writeUInt16LE(peerId, 1);
  return withHops(key.toString("latin1"), hopsMask);
}

export function peerIdOf(key: string): number {
  return key.charCodeAt(1) + 256 * key.charCodeAt(2);
}

export function hopsOf(key: string): number {
  return key.charCodeAt(7) & hopsMask;
}

/** With no count, the key as it was given out. */
export function withHops(key: string, hops = hopsMask): string {
  return key.slice(0, 7) + String.fromCharCode((key.charCodeAt(7) & ~hopsMask) | hops);
}
