import type { Document } from "../files/document.js";
import {
  type Branch,
  type Lazy,
  type Place,
  settle,
  unknown,
  type Unknown,
  type Value,
} from "../model/value.js";
import type { FunctionNode } from "./syntax.js";

export interface Scope {
  readonly source: Document;
  readonly names: Map<string, Lazy>;
  readonly parent?: Scope;
  /** Files whose every name was imported. */
  readonly stars: Lazy[];
  /** The values of the `return`s passed so far, and how the current path ended. */
  readonly returns: Lazy[];
  ended?: "return" | "throw";
  /** In a class's body, makes an instance. */
  readonly instance?: () => Value;
  readonly className?: string;
  /** The library calls whose results its own calls have returned, with the arm of each. */
  received?: Set<string>;
}

/** Whether this scope has already had a result from the call at `place`, in the same arm. */
export function isRepeated(scope: Scope, place: Place, branch: Branch | undefined): boolean {
  const key = JSON.stringify([place, branch]);
  const isKnown = scope.received?.has(key) ?? false;
  (scope.received ??= new Set()).add(key);
  return isKnown;
}

/** A function that was defined, and a way to follow it with arguments that are unknown. */
export interface Definition {
  readonly name: string;
  readonly node: FunctionNode;
  readonly needsCaller: boolean;
  reached: boolean;
  follow(): void;
}

/** How a file reaches the others. */
export interface Linker {
  import(module: string, source: Document): Lazy;
  /** A name that the file does not define, or a Go method as `.Name`. */
  global(name: string, path: string): Lazy | undefined;
  /** Where code that has not been followed, and that reads the environment, sets a field of this name. */
  writer(field: string): Place | undefined;
}

export function once(compute: () => Lazy): () => Value {
  let value: Value | undefined;
  return () => {
    if (!value) {
      value = unknown("it depends on itself");
      value = settle(compute());
    }
    return value;
  };
}

export function named(name: string, from: readonly Place[] = []): Unknown {
  return { ...unknown(`${name.replace(/.*\//, "").slice(-60)} is known only at run time`, from), name };
}
