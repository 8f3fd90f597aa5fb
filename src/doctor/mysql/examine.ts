import type { Address } from "../../servers/address.js";
import { mysqlBudget, readOnce } from "../../servers/budget.js";
import { ServerFull } from "../../servers/failure.js";
import { connectMysql } from "../../servers/mysql.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { takeSamples } from "../sampling.js";
import { counted } from "../wording.js";
import { type Evidence, readActivity, readTokenLimits, readTransactions } from "./activity.js";
import { checkBudget, refused } from "./budget.js";
import { checkChurn } from "./churn.js";
import { checkIdleInTransaction } from "./idle-in-transaction.js";
import { checkTokenLimit } from "./token-limit.js";

const checks = [checkBudget, checkIdleInTransaction, checkTokenLimit, checkChurn, checkView];
const names = { mysql: "MySQL", mariadb: "MariaDB", tidb: "TiDB" };

export async function examineMysql(address: Address, options: DoctorOptions): Promise<Diagnosis> {
  try {
    const session = await connectMysql(address, options.timeoutMs);
    const evidence = await readOnce(session, async () => ({
      budget: await mysqlBudget(session),
      login: session.connection.config.user ?? "",
      tokenLimits: await readTokenLimits(session),
      samples: await takeSamples(options.watchMs, () => readActivity(session)),
      transactions: await readTransactions(session),
      stuckMs: options.stuckMs,
    }));
    const open = counted(evidence.samples.last.open, "connection");
    return {
      engine: session.flavor,
      subject: `${names[session.flavor]} at ${address.label}: ${open} open (${evidence.budget.server.basis})`,
      findings: checks.flatMap((check) => check(evidence)),
    };
  } catch (error) {
    if (!(error instanceof ServerFull)) throw error;
    return { engine: "mysql", subject: address.label, findings: [refused(error.reason)] };
  }
}

function checkView({ budget, login, samples, transactions, tokenLimits }: Evidence): Finding[] {
  const tidb = budget.kind === "tidb";
  // Without PROCESS, MySQL refuses to list transactions, and TiDB silently lists only the user's own.
  const onlyOwn = samples.last.threads.every((thread) => thread.user === login);
  const fix = "-- Run doctor with an account that has the PROCESS privilege (GRANT PROCESS ON *.* TO …).";
  return limitedView([
    !transactions && {
      what: "This login cannot see transactions or other users' connections, so idle-in-transaction was not checked.",
      fix,
    },
    tidb && onlyOwn && { what: "Only this user's connections were listed. There may be others.", fix },
    tidb && {
      what: "TiDB's connections are counted by sampling, which misses short ones.",
      fix: "-- Use --watch 30s.",
    },
    tidb &&
      tokenLimits.size === 0 && {
        what: "This login cannot read the cluster's token-limit.",
        fix: "-- Run doctor with an account that has the CONFIG privilege.",
      },
  ]);
}
