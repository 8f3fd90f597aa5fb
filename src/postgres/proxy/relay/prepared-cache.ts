import { hash } from "node:crypto";
import { statementPrefix } from "../session/questions.js";

export function digest(text: string): string {
  return hash("sha256", text, "base64");
}

/** Stands for an unnamed statement that may be anybody's, or none. */
export const unknown = {};

/** A statement that a backend has, under a name of the proxy's. */
export interface Prepared {
  readonly key: string;
  readonly name: string;
  /** A digest of its parameters' types and its columns. Undefined until the server has described it. */
  shape: string | undefined;
  usedAt: number;
}

/** The statements of one backend, which all of its clients share. The one used longest ago makes room. */
export class PreparedCache {
  /** Names that the server still has and nobody needs. */
  readonly toClose: string[] = [];
  /** Which Parse the unnamed statement came from. Undefined if the server has none. */
  unnamed: object | undefined;
  /** Marks, in the count of requests, of the last change to a named statement and to the unnamed one. */
  namedChangedAt = 0;
  unnamedChangedAt = 0;
  readonly #statements = new Map<string, Prepared>();
  #clock = 0;

  get size(): number {
    return this.#statements.size;
  }

  use(key: string): Prepared | undefined {
    const prepared = this.#statements.get(key);
    if (prepared) prepared.usedAt = ++this.#clock;
    return prepared;
  }

  /** Names a statement that is about to be parsed, in place of any with that key. */
  add(key: string, limit: number): Prepared {
    this.drop(this.#statements.get(key));
    while (this.#statements.size >= Math.max(limit, 1)) {
      this.drop([...this.#statements.values()].reduce((a, b) => (a.usedAt < b.usedAt ? a : b)));
    }
    const prepared = {
      key,
      name: `${statementPrefix}${++this.#clock}`,
      shape: undefined,
      usedAt: this.#clock,
    };
    this.#statements.set(key, prepared);
    return prepared;
  }

  drop(prepared: Prepared | undefined): void {
    if (!prepared || this.#statements.get(prepared.key) !== prepared) return;
    this.#statements.delete(prepared.key);
    this.toClose.push(prepared.name);
  }

  /** The server has dropped them all. */
  clear(): void {
    this.#statements.clear();
    this.toClose.length = 0;
  }
}
