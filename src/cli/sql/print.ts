/** Less than this is printed only once it is all there, so the read has ended by then, and has not failed. */
const chunkLength = 2 ** 20;

/** Writes to standard output no faster than that is read, and stops if its reader has gone. */
export async function print(pieces: Iterable<string>): Promise<void> {
  const write = (text: string): Promise<unknown> =>
    new Promise((resolve) => process.stdout.write(text, resolve));
  let chunk = "";
  for (const piece of pieces) {
    chunk += piece;
    if (chunk.length < chunkLength) continue;
    if (await write(chunk)) return;
    chunk = "";
  }
  if (chunk) await write(chunk);
}
