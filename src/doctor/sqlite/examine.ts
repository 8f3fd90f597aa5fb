import { canonicalFile } from "../../sqlite/file.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { type Evidence, gather, shellWord } from "./evidence.js";
import { checkJournal } from "./journal.js";
import { unknownPid } from "./locks.js";
import { checkOutsideGate } from "./outside-gate.js";
import { commandOf, levelOf, parentOf, processesWith } from "./processes.js";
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
  const users = new Set([...processesWith(file), ...evidence.samples.last.locks.users]);
  const pids = [...users].filter((pid) => pid !== unknownPid).sort((a, b) => a - b);
  return {
    engine: "sqlite",
    subject: `SQLite at ${file}: ${evidence.header.wal ? "WAL" : "rollback journal"}, ${broker ? `broker pid ${broker}` : evidence.samples.last.gate ? "a queue and no broker" : "no broker"}`,
    findings: checks.flatMap((check) => check(evidence, python)),
    processes: pids.map((pid) => ({
      pid,
      command: evidence.commands.get(pid) ?? commandOf(pid),
      // The broker takes the turns for its SQL process.
      level: parentOf(pid) === broker ? "full" : levelOf(pid, file),
    })),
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
