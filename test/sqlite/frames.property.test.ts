import fc from "fast-check";
import { expect, test } from "vitest";
import { FrameReader, ProtocolError } from "../../dist/sqlite/transport/frame-reader.js";
import { bodyOf, bytesOf, encodeFrame, type Frame, headerBytes } from "../../dist/sqlite/transport/frames.js";
import { groups } from "../support/groups.js";

const settings = { seed: 20_262, numRuns: Number(process.env.PROPERTY_RUNS ?? 500) };
const maxBytes = 200;

const u32 = fc.integer({ min: 0, max: 2 ** 32 - 1 });
const header = fc.record({ type: fc.nat(255), flags: fc.nat(255), id: u32, wait: u32, run: u32 });
const chunkSizes = fc.array(fc.integer({ min: 1, max: 64 }), { minLength: 1 });

/** Feeds the stream as a socket does: in pieces, through one buffer that has stale bytes past each piece. */
function feed(stream: Buffer, sizes: number[], onFrame: (frame: Frame) => void) {
  const reader = new FrameReader(onFrame, maxBytes);
  const buffer = Buffer.alloc(64);
  for (let at = 0, turn = 0; at < stream.length; turn++) {
    const size = stream.copy(buffer.fill(0xff), 0, at, at + sizes[turn % sizes.length]!);
    reader.push(buffer, size);
    at += size;
  }
}

test("frames come out as they went in, however the stream is cut", () => {
  const message = fc.tuple(
    header,
    fc.option(fc.string({ unit: "binary", maxLength: 25 }), { nil: undefined }),
  );
  fc.assert(
    fc.property(fc.array(message), chunkSizes, (messages, sizes) => {
      const stream = Buffer.concat(messages.map(([head, body]) => encodeFrame(head, JSON.stringify(body))));
      const read: unknown[] = [];
      feed(stream, sizes, (frame) => {
        const { type, flags, id, wait, run } = frame;
        read.push([{ type, flags, id, wait, run }, bodyOf(frame)]);
      });
      expect(read).toEqual(messages);
    }),
    settings,
  );
});

test("random bytes give the whole frames that they begin with, and a ProtocolError at a wrong length", () => {
  // Purely random bytes would nearly always end at the first length.
  const piece = fc
    .tuple(fc.uint8Array({ minLength: 4, maxLength: maxBytes + 20, size: "max" }), fc.nat(9))
    .map(([bytes, luck]) => {
      const buffer = Buffer.from(bytes);
      if (luck > 0) buffer.writeUInt32LE(luck === 1 ? bytes[0]! : buffer.length);
      return buffer;
    });
  fc.assert(
    fc.property(fc.array(piece), chunkSizes, (pieces, sizes) => {
      const stream = Buffer.concat(pieces);
      const expected: string[] = [];
      for (let rest = stream; rest.length >= headerBytes;) {
        const length = rest.readUInt32LE();
        const wrong = length < headerBytes || length > maxBytes;
        if (wrong) expected.push("refused");
        if (wrong || length > rest.length) break;
        expected.push(rest.toString("hex", 0, length));
        rest = rest.subarray(length);
      }
      const read: string[] = [];
      try {
        feed(stream, sizes, (frame) => read.push(bytesOf(frame).toString("hex")));
      } catch (error) {
        expect(error).toBeInstanceOf(ProtocolError);
        read.push("refused");
      }
      expect(read).toEqual(expected);
    }),
    settings,
  );
});

test("a write with a senseless body is answered truly, and costs its neighbours nothing", () => {
  const { run, column } = groups(":memory:", "CREATE TABLE good (a); CREATE TABLE odd (a)");
  const value = fc.oneof(fc.jsonValue(), fc.tuple(fc.constantFrom("i", "r", "b"), fc.jsonValue()));
  const statement = fc.tuple(fc.constant("INSERT INTO odd VALUES (?)"), fc.oneof(value, fc.tuple(value)));
  const body = fc.oneof(
    fc.string(),
    fc.json(),
    fc
      .array(fc.oneof(statement, value), { minLength: 1, maxLength: 2 })
      .map((steps) => JSON.stringify(steps)),
  );
  const good = "INSERT INTO good VALUES (1)";
  fc.assert(
    fc.property(body, (json) => {
      run(["DELETE FROM good", "DELETE FROM odd"]);
      const { answers, codes } = run([good, { json }, good]);
      expect([codes[0], codes[2], column("SELECT a FROM good")]).toEqual(["ok", "ok", [1, 1]]);
      expect(answers[1].outcome).not.toBe("unknown");
      expect(column("SELECT a FROM odd")).toHaveLength(codes[1] === "ok" ? answers[1].length : 0);
    }),
    settings,
  );
});
