import { gateOf } from "../../sqlite/file.js";
import { type Finding, lines } from "../finding.js";
import type { Evidence } from "./evidence.js";
import { processesWith } from "./processes.js";

export function checkFrozenBroker({ file, gateProblem }: Evidence): Finding[] {
  if (!gateProblem?.silent) return [];
  const pids = [...processesWith(`${gateOf(file).folder}/lock`)].join(" ");
  return [
    {
      id: "frozen-broker",
      severity: "error",
      summary: `The broker${pids && `, pid ${pids},`} is there but does not answer, so writes through open() wait and then fail.`,
      evidence: [gateProblem.message],
      fix: lines(
        "# It has been stopped, or its container is paused. Let it go on:",
        `kill -CONT ${pids || "PID"}`,
        "# If that does not help, end it. Its clients start another, and no acknowledged write is lost:",
        `# kill -KILL ${pids || "PID"}`,
      ),
    },
  ];
}
