import type { Address } from "../../servers/address.js";
import { postgresBudget, readOnce } from "../../servers/budget.js";
import { ServerFull } from "../../servers/failure.js";
import { connectPostgres, type PostgresSession } from "../../servers/postgres.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { hostOf } from "../host.js";
import { clientsRefused } from "../pooler/client-limit.js";
import { takeSamples } from "../sampling.js";
import { checkSessionFunctions } from "../session-functions.js";
import { counted } from "../wording.js";
import { readActivity } from "./activity.js";
import { checkBlocked } from "./blocked.js";
import { checkBudget, refused } from "./budget.js";
import { checkChurn } from "./churn.js";
import { type Evidence, readFacts } from "./facts.js";
import { readFunctions } from "./functions.js";
import { checkIdleInTransaction } from "./idle-in-transaction.js";
import { checkLeak } from "./leak.js";
import { checkMemory } from "./memory.js";
import { checkOversubscribed } from "./oversubscribed.js";
import { identifier } from "./quote.js";
import { checkSuperuser } from "./superuser.js";
import { checkTimeouts } from "./timeouts.js";

const checks = [
  checkBudget,
  checkBlocked,
  checkIdleInTransaction,
  checkOversubscribed,
  checkLeak,
  checkChurn,
  checkMemory,
  checkSuperuser,
  checkTimeouts,
  checkSessionFunctions,
  checkView,
];

export async function examinePostgres(address: Address, options: DoctorOptions): Promise<Diagnosis> {
  const engine = "postgres";
  try {
    const session = await connectPostgres(address, options.timeoutMs);
    const evidence = await readOnce(session, () => gather(session, options));
    const { facts, activity, budget } = evidence;
    return {
      engine,
      subject:
        `PostgreSQL ${facts.version} at ${address.label}: ` +
        `${activity.clients.length} of ${budget.connections} connections open`,
      findings: checks.flatMap((check) => check(evidence)),
    };
  } catch (error) {
    if (!(error instanceof ServerFull)) throw error;
    const finding = error.reason.includes("max_client_conn")
      ? clientsRefused(error.reason)
      : refused(error.reason, address);
    return { engine, subject: `PostgreSQL at ${address.label}`, findings: [finding] };
  }
}

async function gather(session: PostgresSession, options: DoctorOptions): Promise<Evidence> {
  const budget = (await postgresBudget(session)).server;
  const facts = await readFacts(session);
  return {
    budget,
    facts,
    host: hostOf(session.local, options),
    samples: await takeSamples(options.watchMs, () => readActivity(session, false)),
    activity: await readActivity(session, true),
    functions: await readFunctions(session, facts.versionNumber),
    stuckMs: options.stuckMs,
  };
}

function checkView({ activity, facts, host, functions }: Evidence): Finding[] {
  const hidden = activity.clients.filter((client) => client.state === null).length;
  return limitedView([
    hidden > 0 && {
      what:
        `This login cannot see the state, host or query of ${counted(hidden, "session")} of other roles, ` +
        "so idle-in-transaction and oversubscribed leave them out.",
      fix: `GRANT pg_monitor TO ${identifier(facts.login)};`,
    },
    !functions && {
      what: "The catalogue of functions could not be read, so session-functions was not checked.",
      fix: "-- Run doctor as a login that may read pg_catalog, or with a longer --timeout.",
    },
    host.cores === undefined && {
      what: "The server does not tell its cores, so oversubscribed was not checked.",
      fix: "-- Run doctor with --cores N.",
    },
    host.memoryBytes === undefined && {
      what: "The server does not tell its memory, so memory was not checked.",
      fix: "-- Run doctor with --memory SIZE.",
    },
    facts.versionNumber < 140_000 && {
      what: "Before version 14 the server does not count sessions, so connection-churn misses short ones.",
      fix: "-- Turn on log_connections for a minute, and count the lines.",
    },
  ]);
}
