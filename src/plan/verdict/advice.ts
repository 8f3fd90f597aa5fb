import { type Client, instancesAt } from "../demand/clients.js";
import { cureFor, type ServerLoad } from "./fix.js";
import { type Amount, plus, times, weight } from "../model/figure.js";
import type { Context } from "../model/model.js";
import { libraries } from "../pools/libraries.js";
import { fileOf, textOf, type Value } from "../model/value.js";
import { totalOf, type Verdict } from "./verdict.js";

/** What the user knows about the server and its traffic. */
export interface Facts {
  readonly cores?: number;
  readonly spindles?: number;
  readonly memoryMb?: number;
  readonly qps?: number;
  readonly holdMs?: number;
}

export interface Case extends ServerLoad {
  readonly verdict: Verdict;
  readonly facts: Facts;
}

/** A rule of thumb for an idle PostgreSQL backend's own memory. */
const backendMb = 5;
/** From this many processes on, most of a server's connections are idle, whatever their pools. */
const manyProcesses = 200;

export function advise(subject: Case, context: Context): string[] {
  const cure = subject.verdict.startsWith("exceeds") ? cureFor(subject) : [];
  const canFit = subject.verdict === "fits" || cure.length > 0;
  const forServer = subject.server.pooler
    ? []
    : [usefulTotal(subject), littlesLaw(subject), memory(subject), pooler(subject, canFit)];
  return [...cure, ...forServer, ...timeouts(subject, context)].flatMap((line) => line ?? []);
}

function processesOf({ service, instances, processes }: Client): Amount {
  return times(service ? instancesAt(service).rollout : instances.value, processes.value);
}

function usefulTotal({ clients, facts, server }: Case): string | undefined {
  const limit = /^([\d.]+)(m?)$/.exec(textOf(server.service?.cpus) ?? "");
  const cores = facts.cores ?? (limit ? Math.ceil(Number(limit[1]) / (limit[2] ? 1000 : 1)) : undefined);
  // In Compose, a limit of 0 is none.
  if (!cores) return undefined;
  const spindles = facts.spindles ?? 1;
  const useful = cores * 2 + spindles;
  const { steady } = totalOf(clients);
  const surplus =
    typeof steady === "number" && steady > useful
      ? ` The other ${steady - useful} can only wait inside the server, or sit idle.`
      : "";
  return `About ${useful} connections can work at once (${cores} ${cores === 1 ? "core" : "cores"} × 2 + ${spindles} ${spindles === 1 ? "spindle" : "spindles"}).${surplus}`;
}

function littlesLaw({ facts: { qps, holdMs } }: Case): string | undefined {
  if (qps === undefined || holdMs === undefined) return undefined;
  const busy = Number(((qps * holdMs) / 1000).toPrecision(6));
  return `By Little's law, ${qps}/s × ${holdMs} ms is ${busy} ${busy === 1 ? "connection" : "connections"} in use on average. Leave room for bursts.`;
}

/** A size such as `512Mi`, `2g` or `4MB`. A bare number counts in `unitBytes`. */
function megabytes(value: Value | undefined, unitBytes: number): number | undefined {
  const [, number, unit] = /^([\d.]+)\s*([kmgt]?)i?b?$/i.exec(textOf(value) ?? "") ?? [];
  return number === undefined
    ? undefined
    : (Number(number) * (unit ? 1024 ** ("kmgt".indexOf(unit.toLowerCase()) + 1) : unitBytes)) / 2 ** 20;
}

function memory({ server, clients, facts }: Case): string | undefined {
  const { rollout } = totalOf(clients);
  if (server.kind !== "postgres" || typeof rollout !== "number") return undefined;
  const work = megabytes(server.settings.get("work_mem"), 1024) ?? 4;
  const buffers = megabytes(server.settings.get("shared_buffers"), 8192) ?? 128;
  const needed = Math.round(rollout * (backendMb + work) + buffers);
  const limit = facts.memoryMb ?? megabytes(server.service?.memory, 1);
  const against = !limit
    ? ""
    : `, which is ${needed > limit ? "over" : "within"} the server's limit of ${Math.round(limit)} MB`;
  return `${rollout} busy backends may take about ${needed} MB (${backendMb} MB and work_mem ${work} MB each, plus shared_buffers ${buffers} MB)${against}.`;
}

function pooler({ server, clients, budget }: Case, canFit: boolean): string | undefined {
  const isVague = ({ each, processes, library }: Client) =>
    each.value === "unknown" || processes.value === "unknown" || library === libraries.pooler;
  if (server.kind === "mongodb" || totalOf(clients).rollout === "unknown" || clients.some(isVague))
    return undefined;
  const name = server.kind === "postgres" ? "`fairgate proxy` or PgBouncer" : "ProxySQL";
  // Where each thread has a connection, threads are what cannot share one.
  const holders = clients
    .map((client) => times(processesOf(client), client.pool?.perThread ? client.each.value : 1))
    .reduce(plus);
  if (clients.some(({ service }) => service?.platform === "serverless"))
    return `A pooler is needed (${name}): functions cannot share a pool, and each one that is warm keeps its connections.`;
  if (holders === "unknown") return undefined;
  if (weight(holders) >= manyProcesses || weight(holders) > weight(budget.value))
    return `A pooler is needed (${name}): ${holders === "unbounded" ? "any number of" : holders} processes or threads each hold a connection of their own.`;
  if (!canFit) return undefined;
  return `No pooler is needed: ${holders} ${holders === 1 ? "process or thread fits" : "processes or threads fit"} the budget with pools of the right size.`;
}

function timeouts({ server, clients }: Case, { folder }: Context): string[] {
  const sets = (client: Client, name: string) => {
    const word = /\w+(?=\W*$)/.exec(name)?.[0] ?? name;
    const files = new Set([client.pool?.place ?? "", ...client.each.from].map(fileOf));
    const isInUrl = [...client.address.parameters].some(([key, value]) =>
      `${key} ${textOf(value) ?? ""}`.replaceAll("_", "").includes(word.toLowerCase().replaceAll("_", "")),
    );
    return isInUrl || [...files].some((path) => folder.text(path).includes(word));
  };
  const waits = clients.flatMap((client) => {
    const name = client.library?.timeout;
    const applies = name && (client.library !== libraries.typeorm || server.kind !== "mysql");
    return applies && client.each.value !== "unknown" && !sets(client, name)
      ? `${client.name}: ${client.library.title} waits for a free connection for ever. Bound that with ${name}.`
      : [];
  });
  const applications = clients.filter(
    ({ pool, library, each }) => pool && each.value !== "unknown" && library !== libraries.fairgate,
  );
  const lacking = ["statement_timeout", "idle_in_transaction_session_timeout"].filter(
    (name) => !server.settings.has(name) && !applications.every((client) => sets(client, name)),
  );
  const held = `No file sets ${lacking.join(" or ")}, so one stuck query can hold its connection for ever. ALTER ROLE … SET can.`;
  return [...new Set(waits), ...(server.kind === "postgres" && lacking.length > 0 ? [held] : [])];
}
