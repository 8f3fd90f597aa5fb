/**
 * The framing of the broker protocol, version 1. docs/protocol.md describes the conversation.
 *
 * A frame is an 18-byte little-endian header and a body of JSON in UTF-8. All that the queue needs is
 * in the header, so the broker's I/O loop passes bodies along without reading them.
 *
 *   0 u32 length, header included    6 u32 id
 *   4 u8  type                      10 u32 wait: the acquire timeout in ms; in a reply, the wait in 10 µs
 *   5 u8  flags                     14 u32 run: the statement timeout in ms; in a reply, the hold in 10 µs
 */
export const protocolVersion = 1;
export const headerBytes = 18;
export const maxFrameBytes = 128 * 2 ** 20;
/** Of all requests that wait, in one handle or in the broker. */
export const maxQueuedBytes = 512 * 2 ** 20;
export const maxWaitingLimit = 1_000_000;
/** How long the receipts of a handle that has gone are kept. A write is sent again for half of that. */
export const receiptLifeMs = 3_600_000;
export const replyUnitsPerMs = 100;

export const Type = {
  // From the client.
  hello: 1,
  attach: 2,
  detach: 3,
  write: 4,
  exec: 5,
  migrate: 6,
  begin: 7,
  step: 8,
  control: 9,
  cancel: 10,
  ping: 11,
  status: 12,
  stop: 13,
  turn: 14,
  release: 15,
  note: 16,
  // From the broker.
  greeting: 64,
  done: 65,
  failed: 66,
  goodbye: 67,
} as const;

/** The flags of a request. */
export const Flag = {
  fullSync: 1,
  foreignKeys: 2,
  firstRow: 4,
  allRows: 8,
  /** The caller of this turn blocks an event loop while it waits. */
  blocking: 16,
  /** The body is `KeyedBody`, and the request takes effect at most once. */
  receipt: 32,
} as const;

/** The flags of a reply. */
export const ReplyFlag = {
  /** The request reached the front of the queue. */
  acquired: 1,
  timedOut: 2,
  /** The transaction or turn with this id goes on. */
  holding: 4,
  /** The answer is true of every time that the request was sent. */
  receipt: 8,
} as const;

export interface Header {
  type: number;
  flags: number;
  id: number;
  wait: number;
  run: number;
}

export interface Frame extends Header {
  /** The whole frame is `source[start..end]`. */
  readonly source: Buffer;
  readonly start: number;
  readonly end: number;
}

/** Opening and closing are not a caller's work: no limit refuses them, and no statistic counts them. */
export function isUpkeep({ type }: Header): boolean {
  return type === Type.attach || type === Type.detach;
}

// Buffer's own accessors validate their arguments, which is costly in a process too idle to be compiled.
function readU32(bytes: Buffer, at: number): number {
  return (
    (bytes[at] ?? 0) +
    ((bytes[at + 1] ?? 0) << 8) +
    ((bytes[at + 2] ?? 0) << 16) +
    (bytes[at + 3] ?? 0) * 2 ** 24
  );
}

function writeU32(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value;
  bytes[at + 1] = value >>> 8;
  bytes[at + 2] = value >>> 16;
  bytes[at + 3] = value >>> 24;
}

export function writeHeader(target: Buffer, at: number, length: number, header: Header): void {
  writeU32(target, at, length);
  target[at + 4] = header.type;
  target[at + 5] = header.flags;
  writeU32(target, at + 6, header.id);
  writeU32(target, at + 10, header.wait);
  writeU32(target, at + 14, header.run);
}

export function lengthAt(source: Buffer, start: number): number {
  return readU32(source, start);
}

export function frameAt(source: Buffer, start: number): Frame {
  return {
    type: source[start + 4] ?? 0,
    flags: source[start + 5] ?? 0,
    id: readU32(source, start + 6),
    wait: readU32(source, start + 10),
    run: readU32(source, start + 14),
    source,
    start,
    end: start + readU32(source, start),
  };
}

export function encodeFrame(header: Header, json = ""): Buffer {
  const bytes = Buffer.allocUnsafe(headerBytes + Buffer.byteLength(json));
  writeHeader(bytes, 0, bytes.length, header);
  bytes.write(json, headerBytes);
  return bytes;
}

/** A frame with no flags and no times. */
export function plainFrame(type: number, id = 0, body?: unknown): Buffer {
  return encodeFrame({ type, flags: 0, id, wait: 0, run: 0 }, JSON.stringify(body));
}

export function bytesOf(frame: Frame): Buffer {
  return frame.source.subarray(frame.start, frame.end);
}

export function bodyOf(frame: Frame): unknown {
  if (frame.end === frame.start + headerBytes) return undefined;
  return JSON.parse(frame.source.toString(undefined, frame.start + headerBytes, frame.end));
}
