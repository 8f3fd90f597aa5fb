import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { Link } from "../../../dist/postgres/wire/link.js";
import { until } from "../../support/processes.js";
import { Q, rawSocket } from "./raw.js";

test("a link that was reset while it was not being read offers none of what it holds", async () => {
  const listener = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
  onTestFinished(() => void listener.close());
  await once(listener, "listening");
  const accepted = once(listener, "connection");
  const { socket, closed } = await rawSocket((listener.address() as AddressInfo).port);
  let [isTaking, taken] = [false, 0];
  const link = new Link((await accepted)[0] as Socket, {
    headBytes: (_type, size) => size,
    onMessage: () => isTaking && ++taken > 0,
    onRest: () => undefined,
    onFault: () => undefined,
    onClose: () => undefined,
  });
  onTestFinished(() => link.destroy());
  socket.write(Buffer.concat(Array(1000).fill(Q("x".repeat(1000)))));
  await until(() => link.paused);
  socket.resetAndDestroy();
  await closed;
  isTaking = true;
  link.resume();
  expect(taken).toBe(0);
  await until(() => link.closed);
});
