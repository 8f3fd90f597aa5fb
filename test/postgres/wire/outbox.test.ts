import fc from "fast-check";
import { expect, test } from "vitest";
import { outbox } from "../../../src/postgres/wire/outbox.js";

test("no write overtakes what the kernel left of another, however little it takes of each", () => {
  const sends = fc.array(fc.tuple(fc.nat(2), fc.string({ minLength: 1 })), { maxLength: 30 });
  const property = fc.property(sends, fc.infiniteStream(fc.nat(15)), (sends, room) => {
    const sockets = [0, 1, 2].map((number) => ({
      taken: "",
      left: "",
      flushNumber: 0,
      get descriptor() {
        return this.left === "" ? number : -1;
      },
      writeRest(bytes: Buffer, start: number, end: number) {
        this.left += bytes.toString("latin1", start, end);
      },
    }));
    outbox.writeAll = (stage, memory, count) => {
      const table = new Int32Array(memory);
      for (let at = 0, start = 0; at < 2 * count; at += 2) {
        const [descriptor, length] = table.subarray(at);
        table[at + 1] = descriptor < 0 ? 0 : Math.min(length, room.next().value);
        if (descriptor >= 0) sockets[descriptor].taken += Buffer.from(stage, start, table[at + 1]);
        start += length;
      }
    };
    const expected = ["", "", ""];
    for (const [to, text] of sends) {
      outbox.add(sockets[to], Buffer.from(text), 0, text.length);
      expected[to] += text;
    }
    outbox.flush();
    expect(sockets.map(({ taken, left }) => taken + left)).toEqual(expected);
  });
  fc.assert(property, { seed: 1 });
});
