import { printable } from "../core/text.js";
import { isServerUrl, parseAddress } from "../servers/address.js";
import { defaultTimeoutMs } from "../servers/session.js";
import type { Diagnosis, DoctorOptions } from "./finding.js";
import { glanceMs } from "./sampling.js";

const defaults: DoctorOptions = { watchMs: glanceMs, timeoutMs: defaultTimeoutMs, stuckMs: 10_000 };
const severities = ["error", "warning", "info"];
const maxLineLength = 600;

/** Examines a server by its URL, or a SQLite file. The gravest findings come first, safe to print. */
export async function diagnose(target: string, options: Partial<DoctorOptions> = {}): Promise<Diagnosis> {
  const { engine, subject, findings, processes } = await examine(target, { ...defaults, ...options });
  const safe = (line: string) => printable(line, maxLineLength);
  return {
    engine,
    subject: safe(subject),
    ...(processes && { processes: processes.map((each) => ({ ...each, command: safe(each.command) })) }),
    findings: findings
      .toSorted((a, b) => severities.indexOf(a.severity) - severities.indexOf(b.severity))
      .map(({ id, severity, summary, evidence, fix }) => ({
        id,
        severity,
        summary: safe(summary),
        evidence: evidence.map(safe),
        fix: fix.replace(/(?!\n)[\p{Cc}\p{Bidi_Control}]/gu, "\uFFFD"),
      })),
  };
}

export function isProxyConfig(target: string): boolean {
  return !isServerUrl(target) && /\.ini$/i.test(target);
}

async function examine(target: string, options: DoctorOptions): Promise<Diagnosis> {
  if (isProxyConfig(target)) return (await import("./postgres-targets.js")).examineConfig(target, options);
  if (!isServerUrl(target)) return (await import("./sqlite/examine.js")).examineSqlite(target, options);
  const address = parseAddress(target);
  switch (address.protocol) {
    case "postgres":
      return (await import("./postgres-targets.js")).examineUrl(address, options);
    case "mysql":
      return (await import("./mysql/examine.js")).examineMysql(address, options);
    case "mongodb":
      return (await import("./mongodb/examine.js")).examineMongo(address, options);
  }
}
