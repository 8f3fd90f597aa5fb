import { type Address, parseAddress } from "../../servers/address.js";
import { type Limit, postgresBudget, readOnce } from "../../servers/budget.js";
import { ServerFull } from "../../servers/failure.js";
import { connectPostgres } from "../../servers/postgres.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { groupBy, sum, takeSamples } from "../sampling.js";
import { checkSessionFunctions } from "../session-functions.js";
import { counted, nameOf } from "../wording.js";
import { checkClientLimit, clientsRefused } from "./client-limit.js";
import {
  type Database,
  type Pool,
  poolKey,
  readClients,
  readFunctions,
  readPooler,
  readPools,
} from "./console.js";
import type { Evidence } from "./evidence.js";
import { checkPinned } from "./pinned.js";
import { checkPoolBudget } from "./pool-budget.js";
import { checkSessionMode } from "./session-mode.js";
import { checkWaiting } from "./waiting.js";

const checks = [
  checkWaiting,
  checkClientLimit,
  checkPoolBudget,
  checkSessionMode,
  checkPinned,
  checkSessionFunctions,
  checkView,
];
const maxServersAsked = 8;

export async function examinePooler(address: Address, options: DoctorOptions): Promise<Diagnosis> {
  const session = await connectPostgres(address, options.timeoutMs).catch((error: unknown) => {
    if (error instanceof ServerFull) return error;
    throw error;
  });
  if (session instanceof ServerFull) {
    return { engine: "pgbouncer", subject: address.label, findings: [clientsRefused(session.reason)] };
  }
  const { pooler, samples, clients, functions } = await readOnce(session, async () => {
    const pooler = await readPooler(session);
    return {
      pooler,
      samples: await takeSamples(options.watchMs, () => readPools(session)),
      clients: await readClients(session),
      functions: await readFunctions(session, pooler),
    };
  });
  const { databases, pools } = samples.last;
  const evidence: Evidence = {
    pooler,
    login: session.user,
    samples,
    clients,
    functions,
    clientsByPool: groupBy(clients, ({ database, user }) => poolKey(database, user)),
    budgets: await readBudgets(address, session.user, databases, pools, options),
    stuckMs: options.stuckMs,
  };
  const connections = sum(pools.map((pool) => pool.inUse + pool.idle));
  return {
    engine: pooler.isFairgate ? "proxy" : "pgbouncer",
    subject: `${address.label} (${pooler.version}): ${counted(clients.length, "client")} on ${counted(connections, "server connection")}`,
    findings: checks.flatMap((check) => check(evidence)),
  };
}

/** Asks each server through the pooler, with the console's login, and never joins a queue to do so. */
async function readBudgets(
  address: Address,
  login: string,
  databases: readonly Database[],
  pools: readonly Pool[],
  { budget, timeoutMs }: DoctorOptions,
): Promise<Map<string, Limit>> {
  const servers = [...groupBy(databases, (database) => database.server)];
  if (budget !== undefined) {
    return new Map(servers.map(([server]) => [server, { connections: budget, basis: "as given" }]));
  }
  const queued = new Set(
    pools.filter((pool) => pool.waiting > 0 && pool.user === login).map((pool) => pool.database),
  );
  const hasRoom = (database: Database) =>
    !database.paused && !queued.has(database) && database.connections < (database.maxConnections || Infinity);
  const budgets = new Map<string, Limit>();
  // The user pgbouncer is the owner of a private socket, and no role of the server's.
  for (const [server, own] of servers.slice(0, login === "pgbouncer" ? 0 : maxServersAsked)) {
    const open = own.find(hasRoom);
    if (!open) continue;
    try {
      const url = address.url.replace(/\/pgbouncer(?=\?|$)/, () => `/${encodeURIComponent(open.name)}`);
      const session = await connectPostgres(parseAddress(url), Math.min(timeoutMs, 2000));
      budgets.set(server, (await readOnce(session, postgresBudget)).server);
    } catch {
      // A console's user often has no login on the server. `checkView` says what is missing.
    }
  }
  return budgets;
}

function checkView({ samples, budgets }: Evidence): Finding[] {
  const servers = new Set(samples.last.databases.map((database) => database.server));
  const unknown = [...servers].filter((server) => !budgets.has(server));
  return limitedView([
    unknown.length > 0 && {
      what: `The budget of ${unknown.map(nameOf).join(", ")} could not be read through the pooler, so pool-budget was not checked.`,
      fix: "-- Run doctor with --budget N: the server's max_connections, less its reserved ones.",
    },
  ]);
}
