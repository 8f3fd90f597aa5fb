import { once } from "node:events";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import { FrameReader } from "../../../dist/sqlite/transport/frame-reader.js";
import { bodyOf, encodeFrame, Type } from "../../../dist/sqlite/transport/frames.js";
import { until } from "../../support/processes.js";

export const frame = (type: number, id: number, body = "", flags = 0) =>
  encodeFrame({ type, flags, id, wait: 0, run: 0 }, body);
export const hello = frame(
  Type.hello,
  0,
  JSON.stringify({ protocol: 1, pid: 1, command: "raw", attach: false }),
);
export const statement = (sql: string) => JSON.stringify([[sql, []]]);

/** A client that speaks the protocol by hand. */
export async function rawClient(file: string) {
  const socket = connect(`${file}-gate/socket`).on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  const closed = new Promise((resolve) => socket.on("close", resolve));
  const answers: { type: number; id: number; body }[] = [];
  const reader = new FrameReader((answer) => answers.push({ ...answer, body: bodyOf(answer) }));
  socket.on("data", (chunk) => reader.push(chunk));
  await once(socket, "data");
  return {
    socket,
    closed,
    send: (...frames: Buffer[]) => socket.write(Buffer.concat(frames)),
    answerTo: (id: number) => until(() => answers.find((answer) => answer.id === id)),
  };
}
