import type { LoginLimit } from "../budgets/server.js";
import { type Client, type Load, loadOf } from "../demand/clients.js";
import { type Amount, type Figure, plus, weight } from "../model/figure.js";

/** The worst first. */
export const verdicts = ["exceeds", "exceeds-in-rollout", "unknown", "fits"] as const;
export type Verdict = (typeof verdicts)[number];

export function worstOf(found: readonly Verdict[]): Verdict {
  return verdicts.find((verdict) => found.includes(verdict)) ?? "unknown";
}

/** With no client found, the load is unknown: something must use the server. */
export function totalOf(clients: readonly Client[]): Load {
  return loadOf((moment) =>
    clients.length === 0 ? "unknown" : clients.map(({ load }) => load[moment]).reduce(plus),
  );
}

export function leastOf(clients: readonly Client[]): Load {
  return loadOf((moment) => clients.map(({ least }) => least[moment]).reduce(plus, 0));
}

/** "exceeds" needs a lower bound past the budget, and "fits" an upper bound within it. Equal to it fits. */
export function judge(clients: readonly Client[], budget: Amount, least = leastOf(clients)): Verdict {
  const isOver = (amount: Amount) =>
    amount === "unbounded" || (typeof amount === "number" && amount > weight(budget));
  if (isOver(least.steady)) return "exceeds";
  if (isOver(least.rollout)) return "exceeds-in-rollout";
  const { rollout } = totalOf(clients);
  return rollout === "unknown" || budget === "unknown" || isOver(rollout) ? "unknown" : "fits";
}

/**
 * A lower limit that covers every client replaces the budget. One that covers some is checked against those. A client
 * whose login is in no file may be any, so it is taken to be covered.
 */
export function applyLogins(budget: Figure, logins: readonly LoginLimit[], clients: readonly Client[]) {
  const checks = logins.flatMap((login) => {
    const covered = clients.filter(
      ({ address }) => (address[login.of]?.toLowerCase() ?? login.name) === login.name,
    );
    const isSure = covered.some(({ address }) => address[login.of] !== undefined);
    return typeof login.limit.value === "number" && covered.length > 0
      ? [{ ...login, clients: covered, isSure }]
      : [];
  });
  const partial = checks.filter((check) => !check.isSure || check.clients.length < clients.length);
  let lowest = budget;
  for (const { of, name, limit } of checks.filter((check) => !partial.includes(check)))
    if (lowest.value !== "unknown" && weight(limit.value) < weight(lowest.value))
      lowest = { ...limit, note: `the connection limit of the ${of === "user" ? "role" : of} ${name}` };
  return { budget: lowest, partial };
}
