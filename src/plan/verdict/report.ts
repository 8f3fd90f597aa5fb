import type { Group } from "../../servers/connections.js";
import { advise, type Case } from "./advice.js";
import { type Client, type Load, loadOf } from "../demand/clients.js";
import { type Amount, figure, type Figure, weight } from "../model/figure.js";
import { type Missing, missingFrom } from "./missing.js";
import type { Context, Kind } from "../model/model.js";
import type { Problem } from "../model/notes.js";
import { observe, type Observed } from "./observed.js";
import { overridesName } from "../demand/overrides.js";
import { applyLogins, judge, totalOf, type Verdict, worstOf } from "./verdict.js";

/** The document that `--json` prints. */
export interface Report {
  readonly version: 1;
  readonly verdict: Verdict;
  readonly databases: readonly DatabaseReport[];
  readonly assumptions: readonly string[];
  readonly problems: readonly Problem[];
}

export interface DatabaseReport extends Load {
  readonly name: string;
  readonly kind: Kind;
  readonly deployment: string;
  readonly budget: Amount;
  readonly budgetBasis: Omit<Figure, "value">;
  readonly verdict: Verdict;
  readonly clients: readonly ClientReport[];
  readonly advice: readonly string[];
  /** Where the totals are unknown, or a live server adds to them: how much of `steady` is proved. */
  readonly atLeast?: Amount;
  readonly missing?: readonly Missing[];
  readonly observed?: Observed;
}

export interface ClientReport extends Load {
  readonly service: string;
  readonly library: string | null;
  readonly instances: Figure;
  readonly surge: Figure;
  readonly processes: Figure;
  readonly each: Figure;
}

type Loaded = Pick<Case, "server" | "clients" | "budget">;

/** A server's verdict, with its logins' limits and what was observed on it. */
export function assess({ server, clients, budget: given }: Loaded, groups?: readonly Group[]) {
  const { budget, partial } = applyLogins(given, server.logins, clients);
  const over = partial.flatMap((check) => {
    const verdict = judge(check.clients, check.limit.value);
    if (!verdict.startsWith("exceeds")) return [];
    const names = [...new Set(check.clients.map(({ name }) => name))].join(", ");
    const isSure = check.clients.every(({ address }) => address[check.of] !== undefined);
    const line = `${names} ${isSure ? "" : "may "}share the ${check.of} ${check.name}, and exceed its limit of ${check.limit.value} (${check.limit.from.join()}).`;
    return [{ verdict: isSure ? verdict : ("unknown" as const), line }];
  });
  const { least, ...observed } = observe(groups ?? [], clients);
  const seen = observed.contradictions.length > 0 ? "unknown" : "fits";
  const verdict = worstOf([judge(clients, budget.value, least), seen, ...over.map((check) => check.verdict)]);
  return { budget, verdict, least, observed, lines: over.map(({ line }) => line) };
}

/** Some figures are only upper bounds. Where they are too high to prove a fit, they are unknown. */
function unproved(client: Client): Client {
  if (client.least.rollout === client.load.rollout || client.load.rollout === "unknown") return client;
  const doubt = (part: Figure): Figure => (part.least === undefined ? part : { ...part, value: "unknown" });
  return {
    ...client,
    load: loadOf(() => "unknown"),
    processes: doubt(client.processes),
    each: doubt(client.each),
  };
}

export function reportOn(
  subject: Omit<Case, "verdict">,
  deployment: string,
  groups: readonly Group[] | undefined,
  context: Context,
): DatabaseReport {
  const { server } = subject;
  const { budget, verdict, least, observed, lines } = assess(subject, groups);
  const isLoose = verdict === "unknown" && weight(totalOf(subject.clients).rollout) > weight(budget.value);
  const clients = isLoose ? subject.clients.map(unproved) : subject.clients;
  const total = totalOf(clients);
  const missing = verdict === "fits" ? [] : missingFrom(server, clients, budget);
  const keys = missing.slice(0, 4).map(({ path }, index) => (index < 3 ? path.join(".") : "…"));
  const settle =
    keys.length > 0 ? [`To settle what is unknown, set ${keys.join(", ")} in ${overridesName}.`] : [];
  const trusted = observed.contradictions.length > 0 ? "unknown" : verdict;
  const isAbove = total.steady === "unknown" || weight(least.steady) > weight(total.steady);
  return {
    name: server.name,
    kind: server.kind,
    deployment,
    budget: budget.value,
    budgetBasis: { from: budget.from, note: budget.note },
    ...total,
    verdict,
    clients: clients.map(({ name, library, instances, surge, processes, each, load }) => ({
      service: name,
      library: library?.title ?? null,
      instances,
      surge,
      processes: figure(processes.value, processes.from, processes.note),
      each: figure(each.value, each.from, each.note),
      ...load,
    })),
    advice: [...settle, ...lines, ...advise({ ...subject, clients, budget, verdict: trusted }, context)],
    ...(least.steady !== 0 && isAbove && { atLeast: least.steady }),
    ...(missing.length > 0 && { missing }),
    ...(groups && { observed }),
  };
}
