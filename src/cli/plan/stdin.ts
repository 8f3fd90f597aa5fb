import { decode, Document } from "../../plan/plan.js";
import { wrongUse } from "../failure.js";

const maxBytes = 32 * 2 ** 20;

export async function readManifestsFromStdin(): Promise<Document> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    if (bytes > maxBytes) throw wrongUse(`Standard input is larger than ${maxBytes / 2 ** 20} MiB.`);
    chunks.push(chunk);
  }
  return new Document("stdin", decode(Buffer.concat(chunks)));
}
