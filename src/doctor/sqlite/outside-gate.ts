import type { BrokerStatus } from "../../sqlite/control/broker-control.js";
import { type Finding, lines } from "../finding.js";
import { counted, listed } from "../wording.js";
import type { Evidence, Moment } from "./evidence.js";
import { unknownPid } from "./locks.js";
import { whoIs } from "./processes.js";

/** Nobody got a turn between the two, so whoever wrote in that time, but for the holder, had none. */
function noTurnBetween(before: BrokerStatus | undefined, after: BrokerStatus | undefined): boolean {
  return before?.stats?.acquired !== undefined && before.stats.acquired === after?.stats?.acquired;
}

function outsiderIn({ locks: { writer }, gate, brokerWrites, writerIsGated }: Moment): number[] {
  if (writer === undefined || writer === unknownPid || brokerWrites || writerIsGated) return [];
  if (!gate) return [writer];
  const hasTurn = gate.some(({ holder }) => holder?.pid === writer);
  return noTurnBetween(...gate) && !hasTurn ? [writer] : [];
}

export function checkOutsideGate({ samples: { all, last }, commands, gateProblem }: Evidence): Finding[] {
  const gated = last.gate !== undefined;
  const writers = [...new Set(all.filter(({ gate }) => gated === (gate !== undefined)).flatMap(outsiderIn))];
  // Short writes are seldom caught with the lock, but they leave commits for which the gate gave no turn.
  const strayCommits = all.slice(1).some((moment, index) => {
    const earlier = all[index] ?? moment;
    const [before, after] = [earlier.gate?.[0], moment.gate?.[1]];
    const gateIdle = before?.holder === null && after?.holder === null && noTurnBetween(before, after);
    return gateIdle && earlier.index !== undefined && moment.commits > earlier.commits;
  });
  // With no gate, one writer has nobody to be unfair to.
  if (gateProblem !== undefined || (gated ? writers.length === 0 && !strayCommits : writers.length < 2))
    return [];
  return [
    {
      id: "outside-gate",
      severity: gated ? "warning" : "info",
      summary: gated
        ? "A program writes without taking its turn in the gate. It can starve, and so can those who queue."
        : `${counted(writers.length, "process", "processes")} write with no gate, so one of them can starve.`,
      evidence: [
        ...listed(writers, (pid) => `${whoIs(pid, commands.get(pid))} had the write lock.`),
        ...(strayCommits ? ["There were commits while the gate gave no turn."] : []),
      ],
      fix: lines("# Start the program like this, unchanged.", "fairgate run -- COMMAND"),
    },
  ];
}
