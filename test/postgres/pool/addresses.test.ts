import dns from "node:dns";
import { expect, onTestFinished, test, vi } from "vitest";
import { Addresses } from "../../../src/postgres/pool/addresses.js";

/** After each answer of the name server, which of the connections to `held` have been told to move. */
function movesAfter(held: string[], answers: (string[] | Error)[]) {
  const lookup = vi.spyOn(dns, "lookup");
  onTestFinished(() => lookup.mockRestore());
  const addresses = new Addresses();
  const connections: any[] = held.map((address) => ({ address, client: { host: "db.test" } }));
  return answers.map((answer) => {
    lookup.mockImplementation(((_name, _options, done) =>
      answer instanceof Error
        ? done(answer)
        : done(
            null,
            answer.map((address) => ({ address })),
          )) as never);
    const moved: unknown[] = [];
    addresses.review(connections, ({ address }) => moved.push(address));
    return moved;
  });
}

test("only a connection whose address the name has left moves, and none while the name server is down", () => {
  expect(movesAfter(["a", "b"], [["b", "a"], new Error("EAI_AGAIN"), ["b", "c"]])).toEqual([[], [], ["a"]]);
});

test("a failover that is undone is followed both ways, and a name that keeps taking turns is left alone", () => {
  const turns = ["b", "a", "b", "a"].map((address) => [address]);
  expect(movesAfter(["a", "b"], turns)).toEqual([["a"], ["b"], [], []]);
});
