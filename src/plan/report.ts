import { advise, type Case } from "./advice.js";
import { type Client, type Load, loadOf } from "./clients.js";
import { type Amount, type Figure, weight } from "./figure.js";
import { guessedUsers } from "./hop.js";
import { type Missing, missingFrom } from "./missing.js";
import type { Context, Kind } from "./model.js";
import type { Problem } from "./notes.js";
import { type Group, observe, type Observed } from "./observed.js";
import { overridesName } from "./overrides.js";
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

/** A server's verdict, with its logins' limits and what was observed on it. */
export function assess(
  { server, clients, budget: given }: Pick<Case, "server" | "clients" | "budget">,
  groups?: readonly Group[],
) {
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
  const isContradicted = observed.contradictions.length > 0;
  const verdict = worstOf([
    judge(clients, budget.value, least),
    isContradicted ? "unknown" : "fits",
    ...over.map((check) => check.verdict),
  ]);
  return { budget, verdict, least, observed, lines: over.map(({ line }) => line) };
}

/** Behind a pooler the load is only an upper bound. Where that is too high to prove a fit, it is unknown. */
function unproved(client: Client): Client {
  if (client.least.rollout === client.load.rollout || client.load.rollout === "unknown") return client;
  const { processes } = client;
  return {
    ...client,
    load: loadOf(() => "unknown"),
    processes: processes.note === guessedUsers ? { ...processes, value: "unknown" } : processes,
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
  const keys =
    missing
      .slice(0, 3)
      .map(({ path }) => path.join("."))
      .join(", ") + (missing.length > 3 ? ", …" : "");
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
      processes,
      each,
      ...load,
    })),
    advice: [
      ...(keys ? [`To settle what is unknown, set ${keys} in ${overridesName}.`] : []),
      ...lines,
      ...advise(
        { ...subject, clients, budget, verdict: observed.contradictions.length > 0 ? "unknown" : verdict },
        context,
      ),
    ],
    ...(least.steady !== 0 &&
      (total.steady === "unknown" || weight(least.steady) > weight(total.steady)) && {
        atLeast: least.steady,
      }),
    ...(missing.length > 0 && { missing }),
    ...(groups && { observed }),
  };
}
