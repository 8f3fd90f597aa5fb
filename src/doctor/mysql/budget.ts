import type { Budget, Limit } from "../../servers/budget.js";
import { comfortableShare, crowding, tooFullToEnter } from "../crowding.js";
import { type Finding, lines } from "../finding.js";
import { groupBy } from "../sampling.js";
import { nameOf, tally } from "../wording.js";
import type { Evidence, Thread } from "./activity.js";

const shrink = (most: number) =>
  `-- Make processes × pool size at most ${Math.floor(most * comfortableShare)} (fairgate plan does the sum).`;

export function checkBudget({
  budget: { kind, server, login },
  login: user,
  samples,
  transactions,
}: Evidence): Finding[] {
  const { threads, open } = samples.last;
  const servers =
    kind === "tidb"
      ? [...groupBy(threads, (thread) => thread.instance)].map(([instance, own]) => ({
          whose: `The TiDB server ${nameOf(instance)}`,
          used: own.length,
          own,
        }))
      : [{ whose: "The server", used: open, own: threads }];
  const findings = servers.flatMap(({ whose, used, own }) => {
    const head = crowding(whose, used, server);
    const fix = lines(
      shrink(server.connections),
      `-- For room now, if the memory is there${kind === "tidb" ? ", on that very server" : ""}. It lasts until a restart:`,
      `SET GLOBAL max_connections = ${Math.ceil(used / comfortableShare)};`,
    );
    return head ? [{ ...head, evidence: whoHolds(own, transactions), fix }] : [];
  });

  // In TiDB an account's limit holds for each server too.
  const own = login === server ? [] : threads.filter((thread) => thread.user === user);
  const groups = [...groupBy(own, (thread) => thread.instance).values()];
  return [...findings, ...groups.flatMap((group) => checkAccount(kind, login, group, transactions))];
}

function checkAccount(
  kind: Budget["kind"],
  limit: Limit,
  own: readonly Thread[],
  transactions: Evidence["transactions"],
): Finding[] {
  const { user = "", instance = "" } = own[0] ?? {};
  const head = crowding(
    `The user ${nameOf(user)}${instance && ` on ${nameOf(instance)}`}`,
    own.length,
    limit,
  );
  if (!head) return [];
  // A sleeping connection may hold uncommitted work, which KILL would undo.
  const surplus = own
    .filter((thread) => thread.sleeping && transactions?.has(thread.id) === false)
    .sort((a, b) => b.stateMs - a.stateMs)
    .slice(0, own.length - Math.floor(limit.connections * comfortableShare));
  const fix = lines(
    shrink(limit.connections),
    surplus.length > 0 &&
      "-- For room now, end the connections that have been idle longest, in no transaction:",
    surplus.length > 0 && kill(kind, surplus),
    !transactions &&
      "-- To learn which are safe to end, run doctor with this account and the PROCESS privilege.",
  );
  return [{ ...head, evidence: whoHolds(own, transactions), fix }];
}

function whoHolds(threads: readonly Thread[], transactions: Evidence["transactions"]): string[] {
  const stateOf = ({ id, sleeping }: Thread): string => {
    if (!sleeping) return "active";
    if (!transactions) return "sleeping";
    return transactions.has(id) ? "idle in transaction" : "idle";
  };
  return [
    ...tally("user", threads, (thread) => thread.user),
    ...tally("host", threads, (thread) => thread.host),
    ...tally("state", threads, stateOf),
  ];
}

export function kill(kind: Budget["kind"], threads: readonly Thread[]): string {
  return threads.map(({ id }) => `KILL ${kind === "tidb" ? "TIDB " : ""}${id};`).join(" ");
}

export function refused(reason: string): Finding {
  return tooFullToEnter(
    reason,
    lines(
      "# One more connection is kept for an account with CONNECTION ADMIN or SUPER. On the server's machine:",
      "sudo mysql -e 'SELECT USER, COMMAND, COUNT(*) FROM information_schema.PROCESSLIST GROUP BY 1, 2'",
      "# Or run doctor with such an account. TiDB keeps none: use another server of the cluster.",
    ),
  );
}
