export type Severity = "error" | "warning" | "info";

export interface Finding {
  readonly id: string;
  readonly severity: Severity;
  /** These two may hold the server's text as it came: `diagnose` makes them printable. */
  readonly summary: string;
  readonly evidence: readonly string[];
  /** Lines to paste. Advice is a comment, and the server's text stands only in quotes, never in a comment. */
  readonly fix: string;
}

export type GateLevel = "full" | "order" | "none" | "unknown";

/** One that has a SQLite file open. */
export interface FileUser {
  readonly pid: number;
  readonly command: string;
  readonly level: GateLevel;
}

export interface Diagnosis {
  readonly engine: "postgres" | "pgbouncer" | "proxy" | "mysql" | "mariadb" | "tidb" | "mongodb" | "sqlite";
  /** What was examined, in one line. */
  readonly subject: string;
  readonly findings: readonly Finding[];
  readonly processes?: readonly FileUser[];
}

export interface DoctorOptions {
  /** For how long to sample. */
  readonly watchMs: number;
  /** For connecting, and for each query. */
  readonly timeoutMs: number;
  /** A transaction that is idle or blocked for this long is a warning. */
  readonly stuckMs: number;
  /** Facts that a server or a pooler cannot tell. */
  readonly cores?: number | undefined;
  readonly memoryBytes?: number | undefined;
  readonly budget?: number | undefined;
}

/** Something that could not be seen, and the lines that would let it be. */
export interface BlindSpot {
  readonly what: string;
  readonly fix: string;
}

export function limitedView(spots: readonly (BlindSpot | false | undefined)[]): Finding[] {
  const blind = spots.filter((spot) => spot !== false && spot !== undefined);
  if (blind.length === 0) return [];
  return [
    {
      id: "limited-view",
      severity: "info",
      summary: "Some checks could not see all that they need.",
      evidence: blind.map((spot) => spot.what),
      fix: lines(...new Set(blind.map((spot) => spot.fix))),
    },
  ];
}

/** The lines of a fix, less those that do not apply. */
export function lines(...candidates: (string | false | undefined)[]): string {
  return candidates.filter((line) => typeof line === "string").join("\n");
}
