import type { Diagnosis, FileUser, Finding, Severity } from "./finding.js";
import { counted } from "./wording.js";

const colours: Record<Severity, number> = { error: 31, warning: 33, info: 36 };
const maxPids = 8;

/** A diagnosis for a person. A fix is only indented, so that it can be selected and pasted. */
export function renderDiagnosis({ subject, findings, processes = [] }: Diagnosis, coloured: boolean): string {
  const describe = ({ id, severity, summary, evidence, fix }: Finding): string => {
    const label = `${severity} ${id}`;
    return [
      `${coloured ? `\x1b[1;${colours[severity]}m${label}\x1b[0m` : label}: ${summary}`,
      ...evidence.map((line) => `  ${line}`),
      "  Fix:",
      ...fix.split("\n").map((line) => `    ${line}`),
    ].join("\n");
  };
  return `${[[subject, ...usersIn(processes)].join("\n"), ...findings.map(describe), verdict(findings)].join("\n\n")}\n`;
}

/** A line for each program and level, with its first few pids. */
function usersIn(processes: readonly FileUser[]): string[] {
  const groups = new Map<string, number[]>();
  for (const { pid, command, level } of processes) {
    const key = `level ${level}: ${command || "a process"}`;
    groups.set(key, [...(groups.get(key) ?? []), pid]);
  }
  return [...groups].map(([key, pids]) => {
    const more = pids.length > maxPids ? ` and ${pids.length - maxPids} more` : "";
    return `  ${key}, pid ${pids.slice(0, maxPids).join(", ")}${more}`;
  });
}

function verdict(findings: readonly Finding[]): string {
  const parts = (["error", "warning"] as const).flatMap((severity) => {
    const count = findings.filter((finding) => finding.severity === severity).length;
    return count > 0 ? [counted(count, severity)] : [];
  });
  return parts.length > 0 ? `${parts.join(" and ")}.` : "No errors or warnings.";
}
