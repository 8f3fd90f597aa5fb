import { type Branch, type Lazy, nothing, type Value } from "../model/value.js";
import { either } from "./operators.js";
import { once, type Scope } from "./scope.js";

/** Each write, with the value that it replaced. */
type Journal = [Map<string, Lazy>, string, Lazy | undefined][];

/** Follows both arms of a condition that cannot be decided. Every write to a variable or a field goes through it. */
export class Branches {
  /** The innermost arm that is being followed. */
  current: Branch | undefined;
  /** The steps that merging has taken. */
  cost = 0;
  #journal: Journal | undefined;

  /** Runs `work` as if under no condition. */
  outside<T>(work: () => T): T {
    const outer = [this.current, this.#journal] as const;
    [this.current, this.#journal] = [undefined, undefined];
    const result = work();
    [this.current, this.#journal] = outer;
    return result;
  }

  /** Runs each arm, undoes its writes, and then keeps what the arms agree on. */
  fork(arms: (() => Lazy)[], test: Value, scope: Scope, line: number): Lazy {
    const fork = scope.source.place(line);
    const why = `it depends on the condition at ${fork}${test.kind === "unknown" ? `, where ${test.why}` : ""}`;
    const outer = [this.current, this.#journal] as const;
    const ending = () => scope.ended;
    const outcomes = arms.map((arm, index) => {
      const journal: Journal = [];
      [this.current, this.#journal, scope.ended] = [{ fork, arm: index }, journal, undefined];
      const result = arm();
      const writes = journal.map(([names, key]) => ({ names, key, value: names.get(key) }));
      for (const [names, key, old] of journal.toReversed()) {
        if (old) names.set(key, old);
        else names.delete(key);
      }
      return { result, writes, ended: ending() };
    });
    [this.current, this.#journal] = outer;
    const living = outcomes.filter(({ ended }) => ended !== "throw");
    const going = living.filter(({ ended }) => !ended);
    scope.ended = going.length > 0 ? undefined : living.length > 0 ? "return" : this.#journal && "throw";
    const kept = going.length > 0 ? going : living;
    const merged = kept
      .flatMap(({ writes }) => writes)
      .map(({ names, key }) => {
        const isSame = (write: { names: unknown; key: string }) => write.names === names && write.key === key;
        const values = kept.map(({ writes }) => writes.find(isSame)?.value ?? names.get(key));
        const [a, b] = values;
        // A variable that only one arm defines is used only after that arm.
        const isSole = values.length === 1 || (names === scope.names && !(a && b));
        const value = isSole ? (a ?? b) : once(() => either(a, b, why));
        this.cost += kept[0]?.writes.length ?? 0;
        return { names, key, value };
      });
    for (const { names, key, value } of merged) this.write(names, key, value ?? nothing);
    const [first, second] = living;
    return second ? once(() => either(first?.result, second.result, why)) : (first?.result ?? nothing);
  }

  write(names: Map<string, Lazy>, key: string, value: Lazy): void {
    this.#journal?.push([names, key, names.get(key)]);
    names.set(key, value);
  }
}
