/** Sets a live server's connections beside the plan. */
import type { Group } from "../../servers/connections.js";
import { type Client, type Load, loadOf } from "../demand/clients.js";
import { plus, weight } from "../model/figure.js";
import { leastOf, totalOf } from "./verdict.js";

export interface Observed {
  readonly connections: number;
  /** The largest first. */
  readonly groups: readonly Group[];
  /** Wherever there are more than the plan allows. */
  readonly contradictions: readonly string[];
}

const maxGroups = 100;
const sum = (groups: readonly Group[]) => groups.reduce((total, { connections }) => total + connections, 0);

export function observe(groups: readonly Group[], clients: readonly Client[]): Observed & { least: Load } {
  const byUser = (user: string | null) => clients.filter(({ address }) => (address.user ?? user) === user);
  const byName = (name: string) => clients.filter((client) => client.name === name);
  const parts = (key: "application" | "user") =>
    [...new Set(groups.flatMap((group) => group[key] ?? []))].map(
      (name) => [name, sum(groups.filter((group) => group[key] === name))] as const,
    );
  const check = (who: string, seen: number, planned: readonly Client[]) => {
    const { rollout } = totalOf(planned);
    return seen > weight(rollout)
      ? `${who} has ${seen} connections now, and the plan allows ${rollout}.`
      : [];
  };
  const contradictions = [
    check("The server", sum(groups), clients),
    ...parts("user").map(([user, seen]) =>
      seen < sum(groups) ? check(`The user ${user}`, seen, byUser(user)) : [],
    ),
    ...parts("application").map(([name, seen]) => check(name, seen, byName(name))),
  ].flat();
  // What no planned client can account for comes on top of the plan.
  const least = loadOf((moment) => {
    const beyond = parts("user").map(([user, seen]) =>
      Math.max(0, seen - weight(leastOf(byUser(user))[moment])),
    );
    const planned = beyond.reduce(plus, leastOf(clients)[moment]);
    return weight(planned) < sum(groups) ? sum(groups) : planned;
  });
  const largest = groups.toSorted((a, b) => b.connections - a.connections).slice(0, maxGroups);
  return { connections: sum(groups), groups: largest, contradictions, least };
}
