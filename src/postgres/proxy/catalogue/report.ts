/** The objects that may change a session, and those that cannot be read, in words. */
import { fromUtf8 } from "../../wire/messages.js";
import { describePins, type Effects, Pin } from "../sql/effects.js";
import type { Graph } from "./graph.js";
import type { CatalogueObject } from "./objects.js";

export interface Entry {
  /** "function", or what a table, a view or a type has, such as "trigger". */
  readonly kind: string;
  /** Of the function, the relation or the type. */
  readonly name: string;
  /** "follows": its client shares backends. "pins": until it is released. "keeps": until DISCARD ALL, or the end. */
  readonly handling: "follows" | "pins" | "keeps" | "unread";
  readonly detail: string;
}

/** What has a cause of its own comes first. An extension's functions in C are too many to be worth listing. */
export function report(objects: Iterable<CatalogueObject>, graph: Graph): Entry[] {
  const entries = new Map<string, Entry>();
  for (const object of objects) {
    const effects = graph.effectsByObject.get(object);
    const { kind, unreadable } = object;
    const isUnread =
      unreadable !== undefined &&
      !graph.isDeclared(object) &&
      !(object.isExtension && /^(c|internal)$/.test(unreadable));
    const name = fromUtf8(object.name);
    const add = (handling: Entry["handling"], detail: string): void =>
      void entries.set([kind, name, handling, detail].join("\0"), { kind, name, handling, detail });
    if (isUnread)
      add(
        "unread",
        unreadable === "EXECUTE" ? "it runs SQL that it is given" : `it is in the language ${unreadable}`,
      );
    if (effects?.leavesState && !(isUnread && effects.runsAnySql))
      add(handlingOf(effects), describe(effects));
  }
  const rank = ({ kind }: Entry): number => (kind === "function" ? 0 : 1);
  return [...entries.values()].sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
}

function handlingOf({ pins, isUnknown }: Readonly<Effects>): Entry["handling"] {
  if (pins & (Pin.setting | Pin.load | Pin.function)) return "keeps";
  return pins !== 0 && !isUnknown ? "pins" : "follows";
}

function describe({ sets, resets, setsByParameter, pins, isUnknown }: Readonly<Effects>): string {
  const names = [...sets].filter((name) => !isUnknown || (name !== "?" && name !== "session_authorization"));
  const held = isUnknown ? 0 : pins & ~(Pin.setting | Pin.function);
  const parts = [
    names.length > 0 && `sets ${names.map(fromUtf8).join(", ")}`,
    setsByParameter.size > 0 && "sets what an argument names",
    (pins & Pin.setting) !== 0 && "sets a name that it computes",
    resets.size > 0 && `resets ${[...resets].map(fromUtf8).join(", ")}`,
    held !== 0 && `leaves: ${describePins(held)}`,
    (pins & Pin.function) !== 0 && "is declared to pin",
    isUnknown && "the session is checked after it",
  ];
  return parts.filter(Boolean).join("; ");
}
