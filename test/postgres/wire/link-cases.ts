/** What a link does on real sockets, whether the native library or Node reads and writes them. */
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { startBatches } from "../../../dist/postgres/wire/batches.js";
import { descriptorOf } from "../../../dist/postgres/wire/handles.js";
import { Link, type Peer } from "../../../dist/postgres/wire/link.js";
import { until } from "../../support/processes.js";
import { Q, rawSocket } from "../proxy/raw.js";

/** Gives a function that makes a link, with the socket at its other end. That reads nothing until `read`. */
export async function listen() {
  startBatches();
  const listener = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
  onTestFinished(() => void listener.close());
  await once(listener, "listening");
  return async (peer: Partial<Peer> = {}) => {
    const accepted = once(listener, "connection");
    const { socket, closed } = await rawSocket((listener.address() as AddressInfo).port);
    const closes: (Error | undefined)[] = [];
    const link = new Link((await accepted)[0] as Socket, {
      headBytes: (_type, size) => size,
      onMessage: () => true,
      onMoreBytes: () => undefined,
      onFault: () => undefined,
      onClose: (error) => closes.push(error),
      ...peer,
    });
    onTestFinished(() => link.destroy());
    const read = async () => Buffer.concat(await socket.toArray());
    return { link, socket, closed, closes, read };
  };
}

const noise = Buffer.from(Uint32Array.from({ length: 2 ** 21 }, (_, at) => Math.imul(at, 0x9e3779b1)).buffer);

export function testLinks() {
  test("each of many sockets gets its own bytes in order, whether or not the kernel has room", async () => {
    const open = await listen();
    const ends = [];
    while (ends.length < 80) ends.push({ ...(await open()), sent: [] as Buffer[] });
    const step = fc.record({
      to: fc.oneof(fc.nat(2), fc.nat(79)),
      start: fc.nat(2 ** 20),
      length: fc.oneof({ weight: 20, arbitrary: fc.nat(300) }, fc.integer({ min: 60_000, max: 600_000 })),
    });
    const everybody = ends.map((_, to) => ({ to, start: to, length: 10 }));
    const flood = { to: 0, start: 0, length: noise.length };
    const turns = fc.sample(fc.array(step, { maxLength: 100, size: "max" }), { seed: 1, numRuns: 30 });
    let first: Promise<Buffer> | undefined;
    for (const steps of [[flood], everybody, ...turns]) {
      for (const { to, start, length } of steps) {
        ends[to].link.send(noise, start, start + length);
        ends[to].sent.push(noise.subarray(start, start + length));
      }
      await nextTurn();
      if (!first) expect(ends[0].link.congested).toBe(true);
      // The kernel now has room again and again, while the stream still holds earlier bytes.
      first ??= ends[0].read();
    }
    for (const [index, { link, read, sent }] of ends.entries()) {
      link.end();
      expect((await (index === 0 ? first! : read())).equals(Buffer.concat(sent)), `socket ${index}`).toBe(
        true,
      );
    }
  });

  test("each of many links is given its own bytes, when all are ready at once", async () => {
    const open = await listen();
    const ends = [];
    while (ends.length < 80) ends.push(await open());
    const echoes = ends.map(async ({ link, socket, read }, index) => {
      const sent = noise.subarray(index, index + (index % 2 ? 7 : 100_000));
      link.onBytes = (bytes, length) => {
        link.send(bytes, 0, length);
        if (link.bytesRead === sent.length) link.end();
      };
      socket.write(sent);
      return (await read()).equals(sent);
    });
    expect(await Promise.all(echoes)).not.toContain(false);
  });

  test("a link stops reading while its partner cannot write, and goes on when that can", async () => {
    const open = await listen();
    const [from, to] = [await open(), await open()];
    const sent = Buffer.concat([noise, noise, noise]);
    from.link.pair(to.link);
    from.link.onBytes = (bytes, length) => {
      to.link.send(bytes, 0, length);
      if (from.link.bytesRead === sent.length) to.link.end();
    };
    from.socket.write(sent);
    await until(() => from.link.paused);
    for (let turn = 0; turn < 100; turn++) await nextTurn();
    expect(to.link.socket.writableLength).toBeLessThan(2 ** 18);
    expect((await to.read()).equals(sent)).toBe(true);
  });

  test("a peer that closes its half is answered, and the link then closes with no error", async () => {
    const open = await listen();
    const { link, socket, read, closes } = await open();
    link.onBytes = (bytes, length) => link.send(bytes, 0, length);
    socket.end("last words");
    expect(String(await read())).toBe("last words");
    await until(() => link.closed);
    expect(closes).toEqual([undefined]);
  });

  test("a reset is reported as Node words it", async () => {
    const { link, socket, closes } = await (await listen())();
    socket.resetAndDestroy();
    await until(() => link.closed);
    expect(closes).toMatchObject([{ code: "ECONNRESET", message: "read ECONNRESET" }]);
  });

  test("a link whose socket was closed under it leaves the descriptor's next owner alone", async () => {
    const open = await listen();
    const old = await open({ onMessage: () => false });
    old.socket.write(Buffer.concat(Array(1000).fill(Q("x".repeat(1000)))));
    await until(() => old.link.paused);
    const descriptor = descriptorOf(old.link.socket);
    const listener = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
    onTestFinished(() => void listener.close());
    await once(listener, "listening");
    old.link.socket.destroy();
    const taken: string[] = [];
    const link = new Link(
      { host: "127.0.0.1", port: (listener.address() as AddressInfo).port },
      { ...old.link.framer.sink, onFault: () => undefined, onClose: () => undefined },
    );
    onTestFinished(() => link.destroy());
    link.onBytes = (bytes, length) => taken.push(bytes.toString("latin1", 0, length));
    const [[socket]] = await Promise.all([once(listener, "connection"), once(link.socket, "connect")]);
    expect(descriptorOf(link.socket)).toBe(descriptor);
    old.link.send(Buffer.from("stale"));
    old.link.destroy();
    link.send(Buffer.from("fresh"));
    expect(String((await once((socket as Socket).resume(), "data"))[0])).toBe("fresh");
    (socket as Socket).end("reply");
    await until(() => link.closed);
    expect(taken).toEqual(["reply"]);
  });

  test("a link that was reset while it was not being read offers none of what it holds", async () => {
    let [isTaking, taken] = [false, 0];
    const { link, socket, closed } = await (await listen())({ onMessage: () => isTaking && ++taken > 0 });
    socket.write(Buffer.concat(Array(1000).fill(Q("x".repeat(1000)))));
    await until(() => link.paused);
    socket.resetAndDestroy();
    await closed;
    isTaking = true;
    link.resume();
    expect(taken).toBe(0);
    await until(() => link.closed);
  });
}

/** How many of three links that are ready together are read before the first promise runs. */
export async function readsInOneEvent() {
  const open = await listen();
  const ends = [await open(), await open(), await open()];
  let reads = 0;
  return new Promise((resolve) => {
    for (const { link, socket } of ends) {
      link.onBytes = () => {
        reads++;
        queueMicrotask(() => resolve(reads));
      };
      socket.write("x");
    }
    // Loopback may deliver a moment after the write has returned.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
  });
}
