import { canonicalFile } from "../../sqlite/file.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { type Evidence, gather, shellWord } from "./evidence.js";
import { checkJournal } from "./journal.js";
import { checkOutsideGate } from "./outside-gate.js";
import { checkWalGrowth } from "./wal-growth.js";
import { checkWalReset, pythonSqliteVersion } from "./wal-reset.js";
import { checkWriteLock } from "./write-lock.js";

const checks = [checkJournal, checkWriteLock, checkWalGrowth, checkOutsideGate, checkWalReset, checkView];

export async function examineSqlite(target: string, options: DoctorOptions): Promise<Diagnosis> {
  const file = canonicalFile(target);
  const [evidence, python] = await Promise.all([
    gather(file, options.watchMs),
    pythonSqliteVersion(options.timeoutMs),
  ]);
  const broker = evidence.samples.last.gate?.[1].pid;
  return {
    engine: "sqlite",
    subject: `SQLite at ${file}: ${evidence.header.wal ? "WAL" : "rollback journal"}, ${broker ? `broker pid ${broker}` : evidence.samples.last.gate ? "a queue and no broker" : "no broker"}`,
    findings: checks.flatMap((check) => check(evidence, python)),
  };
}

function checkView({ file, systemTells, gateProblem }: Evidence): Finding[] {
  return limitedView([
    !systemTells && {
      what: "This system does not tell who holds a lock, so findings name no process outside the gate.",
      fix: `lsof ${shellWord(file)}`,
    },
    gateProblem !== undefined && {
      what: `${gateProblem} So outside-gate was not checked.`,
      fix: "# Run doctor as the file's owner.",
    },
  ]);
}
