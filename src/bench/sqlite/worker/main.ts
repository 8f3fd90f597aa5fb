// One writing process. It talks to the runner by blocking calls, so between steps it costs the machine nothing.
import { readSync, writeFileSync } from "node:fs";
import { messageOf } from "../../../core/errors.js";
import type { Plan, Release } from "./protocol.js";
import { loadClock, runLoad } from "./load.js";
import { openWriter } from "./writer.js";

/** The runner waits for each answer, so a read never reaches into a second line. */
function receive(): unknown {
  const chunks: Buffer[] = [];
  do {
    const chunk = Buffer.allocUnsafe(4096);
    const length = readSync(0, chunk);
    if (length === 0) process.exit();
    chunks.push(chunk.subarray(0, length));
  } while (chunks.at(-1)?.at(-1) !== 0x0a);
  return JSON.parse(Buffer.concat(chunks).toString());
}

function send(message: object): void {
  writeFileSync(1, `${JSON.stringify(message)}\n`);
}

async function serve(plan: Plan): Promise<void> {
  const { connect } = await (["fairgate", "local"].includes(plan.contender)
    ? import("./fairgate.js")
    : import("./stock.js"));
  const writer = await openWriter(connect, plan);
  await writer.verify();
  await loadClock();
  send({});

  const tally = await runLoad(writer, plan, receive() as Release);
  send({});

  receive();
  await writer.verify();
  send(tally());

  receive();
  await writer.close();
  send({});
}

try {
  for (;;) await serve(receive() as Plan);
} catch (error) {
  writeFileSync(2, messageOf(error));
  process.exit(1);
}
