import { type Place, unknown, type Unknown } from "./value.js";

export interface Problem {
  readonly place: Place;
  readonly message: string;
}

/** What the report must own up to. No text here may quote a file's contents, which may hold a secret. */
export class Notes {
  readonly assumptions = new Set<string>();
  readonly problems = new Map<string, Problem>();

  assume(text: string): void {
    this.assumptions.add(text);
  }

  /** Records a file that could not be read, and gives the value of whatever depended on it. */
  problem(place: Place, message: string): Unknown {
    const reason = `${place} ${message}`;
    this.problems.set(reason, { place, message });
    return unknown(reason, [place]);
  }
}
