/** A cache keyed by SQL text. When it is full, the oldest entry goes. */
export class BoundedCache<T> {
  static readonly maxEntries = 500;
  /** Longer text is nearly always generated, and seldom seen twice. */
  static readonly maxKeyLength = 16_384;
  readonly #entries = new Map<string, T>();
  readonly #maxTotalLength: number;
  #totalLength = 0;

  /** `maxTotalLength` is of all the keys, for values that are far larger than their keys. */
  constructor(maxTotalLength = Infinity) {
    this.#maxTotalLength = maxTotalLength;
  }

  get(key: string): T | undefined {
    return this.#entries.get(key);
  }

  keep(key: string, value: T): T {
    if (key.length > BoundedCache.maxKeyLength) return value;
    if (!this.#entries.delete(key)) this.#totalLength += key.length;
    while (this.#entries.size >= BoundedCache.maxEntries || this.#totalLength > this.#maxTotalLength) {
      const [oldest] = this.#entries.keys();
      if (oldest === undefined) break;
      this.#entries.delete(oldest);
      this.#totalLength -= oldest.length;
    }
    this.#entries.set(key, value);
    return value;
  }

  clear(): void {
    this.#entries.clear();
    this.#totalLength = 0;
  }
}
