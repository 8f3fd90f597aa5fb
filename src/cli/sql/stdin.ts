import { tooLarge } from "../../sqlite/transport/failures.js";
import { maxFrameBytes } from "../../sqlite/transport/frames.js";
import { wrongUse } from "../failure.js";

/** The SQL on standard input. Text in another encoding is refused, since it would be stored damaged. */
export async function readStdin(): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > maxFrameBytes) throw tooLarge("request");
    chunks.push(chunk);
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));
  } catch {
    throw wrongUse("Standard input is not UTF-8. Convert it first, with iconv for example.");
  }
}
