/** Finds a change that makes a server fit. It is applied and planned again before it is offered. */
import type { Server } from "../budgets/server.js";
import { type Client, clientOf } from "../demand/clients.js";
import { type Figure, figure, weight } from "../model/figure.js";
import { libraries } from "../pools/libraries.js";
import { totalOf, type Verdict } from "./verdict.js";

export interface Change {
  readonly line: string;
  readonly client?: readonly [was: Client, is: Client];
  readonly setting?: { readonly of: Server["service"]; readonly name: string; readonly size: number };
}

/** The server's verdict after these changes. */
export type Replan = (changes: readonly Change[]) => Verdict;

/** A server, and the clients that reach it. */
export interface ServerLoad {
  readonly server: Server;
  readonly clients: readonly Client[];
  readonly budget: Figure;
  readonly replan: Replan;
}

/** What holds a client to `size`, if it is larger. */
function shrink(client: Client, size: number, ofInstances: boolean): Change[] {
  const { name, service, pool, library, processes, each, instances } = client;
  const line = (setting: string, { from: [place] } = each) =>
    `${name}: set ${setting.replace(/\bN\b/g, String(size))}${place ? ` (${place})` : ""}.`;
  if (library === libraries.pooler)
    return weight(each.value) > size
      ? [{ line: line(library.setting), setting: { of: service, name: "default_pool_size", size } }]
      : [];
  if (!service || !pool) return [];
  const flat = { ...pool, size: each, perThread: false };
  const change = (text: string, is: Client): Change[] => [{ line: text, client: [client, is] }];
  if (ofInstances) {
    const capped = clientOf({ ...service, instances: figure(size) }, flat, client);
    return instances.value === "unbounded" ? change(line("a limit of N instances", instances), capped) : [];
  }
  // PHP has no pool to shrink, only workers.
  if (library === libraries.php) {
    const fewer = clientOf(service, flat, { processes: figure(size) });
    return client.setting && weight(processes.value) > size
      ? change(line(client.setting, processes), fewer)
      : [];
  }
  const held = size * (pool.copies ?? 1) + (pool.overhead ?? 0);
  const smaller = clientOf(service, { ...flat, size: figure(held) }, client);
  return weight(each.value) > held
    ? change(line(pool.setting ?? library?.setting ?? "a pool of N"), smaller)
    : [];
}

/** The largest size that fits if nothing exceeds it. What is smaller already stays as it is. */
export function cureFor({ server, clients, budget, replan }: ServerLoad): string[] {
  const { rollout } = totalOf(clients);
  if (typeof budget.value !== "number" || rollout === "unknown") return [];
  const replicas = Number(server.service?.instances.value ?? 1);
  if (server.pooler && typeof rollout === "number") {
    const size = Math.ceil(rollout / replicas);
    const line = `Clients of a pooler are cheap: set max_client_conn = ${size}.`;
    if (replan([{ line, setting: { of: server.service, name: "max_client_conn", size } }]) === "fits")
      return [line];
  }
  const ofInstances = clients.some(({ instances }) => instances.value === "unbounded");
  const changesAt = (size: number) => clients.flatMap((client) => shrink(client, size, ofInstances));
  let [low, high] = [0, budget.value + 1];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    [low, high] = replan(changesAt(middle)) === "fits" ? [middle, high] : [low, middle];
  }
  return low === 0 ? [] : [...new Set(changesAt(low).map(({ line }) => line))];
}
