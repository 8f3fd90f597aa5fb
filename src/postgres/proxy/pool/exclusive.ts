/**
 * Some statements need a database to have no sessions, and wait five seconds for that. The backends that a pool keeps
 * there for nobody would fail them, so they are closed. Only a statement that is seen waiting is read.
 */
import { Lexer } from "../../lexer.js";
import { fromUtf8 } from "../../wire/messages.js";
import type { Pool } from "./pool.js";

/** These statements are short, and stand alone. */
const maxSqlLength = 2000;

export function clearTheWay(all: Iterable<Pool>): void {
  const pools = [...all];
  for (const waiter of pools.flatMap(({ backends }) => [...backends.keys()])) {
    if (waiter.silentMs === 0 || waiter.wait !== "statement") continue;
    const name = databaseToEmpty(waiter.holder?.describe().sql.slice(0, maxSqlLength) ?? "");
    for (const pool of pools.filter(({ database }) => database.dbname === name)) {
      for (const backend of pool.idle.filter(({ origin }) => origin.server === waiter.origin.server)) {
        backend.close("a statement needs its database to itself");
      }
    }
  }
}

/** The database that `sql` drops, renames, moves or copies. */
function databaseToEmpty(sql: string): string | undefined {
  const token = new Lexer(sql, false).next();
  const verb = token.text;
  if (!["drop", "alter", "create"].includes(verb) || !token.next().is("database")) return undefined;
  if (token.next().is("if")) token.next().next();
  const name = fromUtf8(token.text);
  token.next();
  if (verb === "drop") return name;
  if (verb === "alter") return token.is("rename") || token.next().is("tablespace") ? name : undefined;
  while (token.kind !== "end" && !token.is("template")) token.next();
  if (token.next().is("=")) token.next();
  return token.kind === "end" || token.is("default") ? "template1" : fromUtf8(token.text);
}
