import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import type { Place } from "../model/value.js";

/** A file's text, with Unix line ends. */
export class Document {
  #lineStarts: number[] | undefined;

  constructor(
    readonly path: string,
    readonly text: string,
    /** For text that is embedded in another file. */
    readonly firstLine = 1,
  ) {}

  place(line: number): Place {
    return `${this.path}:${line + this.firstLine - 1}`;
  }

  placeAt(offset: number): Place {
    return this.place(this.lineAt(offset));
  }

  lineAt(offset: number): number {
    this.#lineStarts ??= [0, ...Array.from(this.text.matchAll(/\n/g), (end) => end.index + 1)];
    const starts = this.#lineStarts;
    let [low, high] = [0, starts.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if ((starts[middle] ?? 0) <= offset) low = middle;
      else high = middle;
    }
    return low + 1;
  }

  /** Where a pattern first matches. */
  find(pattern: RegExp): Place | undefined {
    const offset = this.text.search(pattern);
    return offset < 0 ? undefined : this.placeAt(offset);
  }
}

export function decode(bytes: Uint8Array): string {
  const text = legacyHookDecode(bytes, "utf-8");
  return text.includes("\r") ? text.replace(/\r\n?/g, "\n") : text;
}
