import { canonicalFile } from "../../sqlite/file.js";
import { type Diagnosis, type DoctorOptions, type Finding, limitedView } from "../finding.js";
import { type Evidence, gather, shellWord } from "./evidence.js";
import { checkFrozenBroker } from "./frozen-broker.js";
import { checkJournal } from "./journal.js";
import { unknownPid } from "./locks.js";
import { checkOutsideGate } from "./outside-gate.js";
import { commandOf, levelOf, parentOf, processesWith } from "./processes.js";
import { checkWalGrowth } from "./wal-growth.js";
import { checkWalReset, pythonSqliteVersion } from "./wal-reset.js";
import { checkWriteLock } from "./write-lock.js";

const checks = [
  checkFrozenBroker,
  checkJournal,
  checkWriteLock,
  checkWalGrowth,
  checkOutsideGate,
  checkWalReset,
  checkView,
];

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
    subject: `SQLite at ${file}: ${evidence.header.wal ? "WAL" : "rollback journal"}, ${describeGate(evidence)}`,
    findings: checks.flatMap((check) => check(evidence, python)),
    processes: pids.map((pid) => ({
      pid,
      command: evidence.commands.get(pid) ?? commandOf(pid),
      // A broker of the first release takes the turns for a child.
      level: pid === broker || parentOf(pid) === broker ? "full" : levelOf(pid, file),
    })),
  };
}

function describeGate({ samples, gateProblem }: Evidence): string {
  if (gateProblem)
    return gateProblem.silent ? "a broker that does not answer" : "a gate that could not be asked";
  const { gate } = samples.last;
  return gate?.[1].pid ? `broker pid ${gate[1].pid}` : gate ? "a queue and no broker" : "no broker";
}

function checkView({ file, systemTells, gateProblem }: Evidence): Finding[] {
  return limitedView([
    !systemTells && {
      what: "This system does not tell who holds a lock, so findings name no process outside the gate.",
      fix: `lsof ${shellWord(file)}`,
    },
    gateProblem?.silent === false && {
      what: `${gateProblem.message} So outside-gate was not checked.`,
      fix: "# Run doctor as the file's owner.",
    },
  ]);
}
