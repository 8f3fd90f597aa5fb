import { duration } from "../../core/text.js";
import { hideLiterals } from "../../mysql/sql-text.js";
import { type Finding, lines } from "../finding.js";
import { age, counted, listed, nameOf, statement } from "../wording.js";
import type { Evidence } from "./activity.js";
import { kill } from "./budget.js";

export function checkIdleInTransaction({
  budget: { kind },
  samples,
  transactions,
  stuckMs,
}: Evidence): Finding[] {
  const idle = samples.last.threads
    .filter((thread) => thread.sleeping && thread.stateMs >= stuckMs && transactions?.has(thread.id))
    .sort((a, b) => b.stateMs - a.stateMs);
  if (idle.length === 0) return [];
  const queries = idle.map(({ id }) => transactions?.get(id) ?? "");
  return [
    {
      id: "idle-in-transaction",
      severity: "warning",
      summary:
        `${counted(idle.length, "open transaction has", "open transactions have")} done nothing for over ` +
        `${duration(stuckMs)}. An open transaction keeps its locks, and old row versions pile up behind it.`,
      evidence: [
        ...listed(idle, ({ id, user, host, stateMs }) => {
          const query = transactions?.get(id) ?? "";
          return `id ${id} (${nameOf(user)} from ${host}), for ${age(stateMs)}${query && `, after: ${statement(query, hideLiterals)}`}`;
        }),
        ...(kind !== "tidb" && queries.includes("")
          ? [
              "The last query shows only where performance_schema records statements, and this login may read it.",
            ]
          : []),
      ],
      fix: lines(
        "-- Find the code that leaves them open, and make it commit or roll back. This rolls them back:",
        kill(kind, idle),
        kind === "mariadb" && "SET GLOBAL idle_transaction_timeout = 30;",
        kind === "tidb" && "SET GLOBAL tidb_idle_transaction_timeout = 30; -- from version 7.6",
      ),
    },
  ];
}
