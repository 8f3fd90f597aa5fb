/** Out of descriptors, libuv would hang up on each new client without a word. So the broker refuses first. */
import { closeSync, openSync } from "node:fs";
import type { Socket } from "node:net";
import { devNull } from "node:os";
import { codeOf } from "../../core/errors.js";
import { plainFrame, Type } from "../transport/frames.js";
import type { Greeting } from "../transport/messages.js";

/** Enough to start the SQL thread, and to turn one more client away with a reason. */
const spareDescriptors = 12;

export function hasRoomForClient(): boolean {
  const opened: number[] = [];
  try {
    while (opened.length < spareDescriptors) opened.push(openSync(devNull, "r"));
    return true;
  } catch (error) {
    return codeOf(error) !== "EMFILE" && codeOf(error) !== "ENFILE";
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

export function refuse(socket: Socket, greeting: Greeting, clients: number): void {
  const refusal = `it has ${String(clients)} clients and no file descriptor for more (EMFILE). Raise the limit with ulimit -Hn`;
  socket.on("error", () => undefined).write(plainFrame(Type.greeting, 0, { ...greeting, refusal }));
  socket.destroy();
}
