/**
 * Builds messages. A string part stands for its bytes, one to a character ("latin1"), because SQL, names and
 * settings are in an encoding that only the two ends know. `utf8` turns our own text into such a string.
 */
import type { ProtocolError } from "./protocol-error.js";
import { headerBytes, idleStatus, Reply, Request } from "./types.js";

export function utf8(text: string): string {
  return Buffer.from(text).toString("latin1");
}

export function fromUtf8(bytes: string): string {
  return Buffer.from(bytes, "latin1").toString();
}

export function int16(value: number): string {
  return String.fromCharCode((value >>> 8) & 255, value & 255);
}

export function int32(value: number): string {
  return int16(value >>> 16) + int16(value);
}

/** `following` counts bytes of the body that the caller sends next. */
export function message(type: number, body = "", following = 0): Buffer {
  const bytes = Buffer.allocUnsafe(headerBytes + body.length);
  bytes[0] = type;
  bytes.writeUInt32BE(4 + body.length + following, 1);
  bytes.write(body, headerBytes, "latin1");
  return bytes;
}

export function opening(code: number, body = ""): Buffer {
  return message(0, int32(code) + body).subarray(1);
}

export const sync = message(Request.sync);
export const flush = message(Request.flush);
export const terminate = message(Request.terminate);
export const parseComplete = message(Reply.parseComplete);
export const readyIdle = message(Reply.ready, String.fromCharCode(idleStatus));

export const query = (sql: string): Buffer => message(Request.query, `${sql}\0`);
export const closeStatement = (name: string): Buffer => message(Request.close, `S${name}\0`);
export const describeStatement = (name: string): Buffer => message(Request.describe, `S${name}\0`);
export const commandComplete = (tag: string): Buffer => message(Reply.commandComplete, `${tag}\0`);

export function authentication(kind: number, data = ""): Buffer {
  return message(Reply.authentication, int32(kind) + data);
}

export function parameterStatus(name: string, value: string): Buffer {
  return message(Reply.parameterStatus, `${name}\0${value}\0`);
}

/** The count, then each value with its length, as Bind and DataRow hold them. */
export function valueList(values: readonly (string | null)[]): string {
  const fields = values.map((value) => (value === null ? int32(-1) : int32(value.length) + value));
  return int16(values.length) + fields.join("");
}

/** `more` holds further fields by their letter, such as H for a hint. */
export function errorResponse(
  severity: "ERROR" | "FATAL",
  code: string,
  text: string,
  more: Record<string, string> = {},
): Buffer {
  return report(Reply.error, { S: severity, V: severity, C: code, M: text, ...more });
}

export function notice(text: string): Buffer {
  return report(Reply.notice, { S: "NOTICE", V: "NOTICE", C: "00000", M: text });
}

function report(type: number, fields: Record<string, string>): Buffer {
  const body = Object.entries(fields).map(
    ([letter, value]) => `${letter}${utf8(value).replaceAll("\0", " ")}\0`,
  );
  return message(type, `${body.join("")}\0`);
}

export function fatal(error: ProtocolError): Buffer {
  return error.response ?? errorResponse("FATAL", error.code, error.message);
}
