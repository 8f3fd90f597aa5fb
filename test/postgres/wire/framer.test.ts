import fc from "fast-check";
import { expect, test } from "vitest";
import { Framer } from "../../../src/postgres/wire/framer.js";
import { message } from "../../../src/postgres/wire/messages.js";
import { ProtocolError } from "../../../src/postgres/wire/protocol-error.js";

/** Feeds `stream` in chunks of the given sizes, from one buffer that is overwritten after each (F2). */
function cut(stream: Buffer, sizes: number[], refusals: boolean[]) {
  const taken: Buffer[] = [];
  let offers = 0;
  let refusing = true;
  const framer = new Framer({
    // Odd types stream, and even ones come whole.
    headBytes: (type, size) => (type % 2 === 1 ? 5 : size),
    onMessage(_, bytes, start, end) {
      if (refusing && refusals[offers++ % refusals.length]) return false;
      taken.push(Buffer.from(bytes.subarray(start, end)));
      return true;
    },
    onMoreBytes: (bytes, start, end) =>
      void taken.push(Buffer.concat([taken.pop()!, bytes.subarray(start, end)])),
  });
  const chunk = Buffer.alloc(64);
  for (let at = 0, turn = 0; at < stream.length; turn++) {
    const length = stream.copy(chunk, 0, at, at + sizes[turn % sizes.length]);
    at += length;
    framer.push(chunk, 0, length);
    chunk.fill(0xee);
    if (turn % 3 === 0) framer.resume();
  }
  refusing = false;
  framer.resume();
  return { taken, held: framer.heldBytes };
}

const sizes = fc.array(fc.integer({ min: 1, max: 64 }), { minLength: 1 });
const refusals = fc.array(fc.boolean(), { minLength: 1 });

test("messages come out whole and in order, however they are cut and whenever they are refused (F1)", () => {
  const messages = fc.array(
    fc
      .tuple(fc.nat(255), fc.string({ maxLength: 150, size: "max" }))
      .map(([type, body]) => message(type, body)),
  );
  const property = fc.property(messages, sizes, refusals, (messages, sizes, refusals) => {
    expect(cut(Buffer.concat(messages), sizes, refusals)).toEqual({ taken: messages, held: 0 });
  });
  fc.assert(property, { seed: 6, numRuns: 300 });
});

test("random bytes are passed on, held or refused, and never lost or made up (F1, F3)", () => {
  const noise = fc.array(fc.oneof(fc.constant(0), fc.constant(0), fc.nat(12), fc.nat(255)), {
    maxLength: 200,
    size: "max",
  });
  const property = fc.property(noise, sizes, refusals, (bytes, sizes, refusals) => {
    let result;
    try {
      result = cut(Buffer.from(bytes), sizes, refusals);
    } catch (error) {
      expect(error).toBeInstanceOf(ProtocolError);
      return;
    }
    expect([...Buffer.concat(result.taken)]).toEqual(bytes.slice(0, bytes.length - result.held));
  });
  fc.assert(property, { seed: 6, numRuns: 1000 });
});
