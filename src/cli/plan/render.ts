import { printable } from "../../core/text.js";
import type { Figure } from "../../plan/model/figure.js";
import type { ClientReport, DatabaseReport, Report } from "../../plan/verdict/report.js";

const safe = (text: string) => printable(text, 1000);

/** About two screens. A report that is longer loses its details, level by level. */
const maxLines = 64;

interface Detail {
  /** How many databases get a table, and a line. */
  readonly tables: number;
  readonly headlines: number;
  /** The most rows in a table, and the most items in a list. */
  readonly rows: number;
  readonly items: number;
  readonly origins: boolean;
}

const everything = { tables: Infinity, headlines: Infinity, rows: Infinity, items: Infinity, origins: true };
const levels: Detail[] = [
  everything,
  { ...everything, items: 4, origins: false },
  { tables: 2, headlines: 10, rows: 8, items: 3, origins: false },
  { tables: 1, headlines: 8, rows: 6, items: 2, origins: false },
];

function headline({ name, kind, verdict, steady, rollout, budget, atLeast }: DatabaseReport): string {
  const word = verdict === "exceeds-in-rollout" ? "exceeds in a rollout" : verdict;
  const lower = atLeast === undefined ? "An unknown number" : `At least ${atLeast}`;
  const observed = atLeast === undefined ? "" : `, ${atLeast} with what was observed`;
  const sum = steady === "unknown" ? lower : `${steady} steady and ${rollout} in a rollout${observed}`;
  return `${name} (${kind}): ${word}. ${sum}, of ${budget}`;
}

export function yamlKey(name: string): string {
  return /^[A-Za-z][\w./@-]*$/.test(name) && !/^(null|true|false)$/i.test(name) ? name : JSON.stringify(name);
}

/** The missing facts as the text of fairgate.plan.yaml. Each is said once. */
function blanks(databases: readonly DatabaseReport[], most: number): string[] {
  const facts = new Map(
    databases.flatMap(({ missing = [] }) => missing).map((fact) => [fact.path.join("\0"), fact]),
  );
  const said = new Set<string>();
  const lines = [...facts]
    .slice(0, most)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([, { path, why }]) =>
      path.flatMap((key, depth) => {
        const prefix = path.slice(0, depth + 1).join("\0");
        if (said.has(prefix)) return [];
        said.add(prefix);
        return `${"  ".repeat(depth)}${safe(yamlKey(key))}:${depth === path.length - 1 ? ` # ${printable(why, 200)}` : ""}`;
      }),
    );
  return facts.size > most ? [...lines, `# and ${facts.size - most} more`] : lines;
}

function seen({ observed }: DatabaseReport, most: number): string[][] {
  const rows = (observed?.groups ?? [])
    .slice(0, most)
    .map(({ application, user, address, connections }) => [
      ...[application, user, address].map((part) => part ?? "-"),
      String(connections),
    ]);
  return [
    ["application", "user", "address", "observed"],
    ...rows,
    ["total", "", "", String(observed?.connections)],
  ];
}

function totals(database: DatabaseReport, most: number): string[][] {
  const { clients } = database;
  const size = ({ rollout }: ClientReport) => (typeof rollout === "number" ? rollout : Number.MAX_VALUE);
  const shown =
    clients.length > most ? clients.toSorted((a, b) => size(b) - size(a)).slice(0, most) : clients;
  const more =
    clients.length > most ? [[`and ${clients.length - most} more`, ...Array<string>(7).fill("")]] : [];
  const rows = shown.map(({ service, library, instances, processes, each, steady, rollout, worst }) => [
    service,
    library ?? "",
    instances.value,
    processes.value,
    each.value,
    steady,
    rollout,
    worst,
  ]);
  const head = ["service", "library", "instances", "× processes", "× each", "= steady", "rollout", "worst"];
  return [
    head,
    ...rows,
    ...more,
    ["total", "", "", "", "", database.steady, database.rollout, database.worst],
  ].map((row) => row.map(String));
}

function origins({ budget, budgetBasis, clients }: DatabaseReport): string[][] {
  const row = (owner: string, name: string, { value, from, note }: Figure) =>
    value !== "unknown" && (from.length > 0 || note)
      ? [[owner, `${name} ${value}`, [from.join(", "), note && `(${note})`].filter(Boolean).join(" ")]]
      : [];
  const rows = clients.flatMap(({ service, instances, surge, processes, each }) => [
    ...row(service, "instances", instances),
    ...(surge.value === 0 ? [] : row(service, "rollout adds", surge)),
    ...row(service, "processes", processes),
    ...row(service, "each", each),
  ]);
  const distinct = new Map(rows.map((cells) => [cells.join("\0"), cells])).values();
  return [["", "figure", "from"], ...row("server", "budget", { value: budget, ...budgetBasis }), ...distinct];
}

interface Style {
  heading(text: string, level: number): string;
  /** Columns from `firstNumber` on are aligned to the right. */
  grid(rows: string[][], firstNumber: number): string;
  bullet(text: string): string;
  yaml(lines: string[]): string;
}

function render(report: Report, isWhole: boolean, style: Style): string {
  let text = "";
  for (const detail of isWhole ? [everything] : levels) {
    text = renderWith(report, detail, style);
    if (text.split("\n").length <= maxLines) break;
  }
  return text;
}

function renderWith(
  { verdict, databases, assumptions, problems }: Report,
  detail: Detail,
  style: Style,
): string {
  const bullets = (title: string, lines: readonly string[], level: number, most = detail.items) => {
    const shown = lines.length > most ? [...lines.slice(0, most), `and ${lines.length - most} more`] : lines;
    return lines.length > 0
      ? [style.heading(title, level), shown.map((line) => style.bullet(line)).join("\n")]
      : [];
  };
  // A server with no client has no table to show.
  const rank = ({ verdict, clients }: DatabaseReport) =>
    clients.length === 0 ? 4 : ["exceeds", "exceeds-in-rollout", "unknown", "fits"].indexOf(verdict);
  const ranked = databases.toSorted((a, b) => Number(!a.observed) - Number(!b.observed) || rank(a) - rank(b));
  const tabled = databases.filter((database) => ranked.indexOf(database) < detail.tables);
  const said = new Set<string>();
  const isNew = (line: string) => !line.startsWith("To settle") && !said.has(line) && said.add(line);
  const blocks = tabled.flatMap((database, index) => [
    ...(database.deployment === tabled[index - 1]?.deployment ? [] : [style.heading(database.deployment, 2)]),
    style.heading(headline(database), 3),
    ...(database.clients.length > 0 ? [style.grid(totals(database, detail.rows), 2)] : []),
    ...(detail.origins && origins(database).length > 1 ? [style.grid(origins(database), Infinity)] : []),
    ...(database.observed ? [style.grid(seen(database, detail.rows), 3)] : []),
    ...bullets("Contradictions", database.observed?.contradictions ?? [], 4),
    // A cure works only if all of it is applied, so none of its lines is cut.
    ...bullets(
      "Advice",
      database.advice.filter((line) => /^[^:]*: set /.test(line) || isNew(line)),
      4,
      Math.max(detail.items, Math.min(12, database.advice.filter((line) => line.includes(": set ")).length)),
    ),
  ]);
  const others = ranked
    .slice(detail.tables)
    .map((database) => `${database.deployment}: ${headline(database)}`);
  const facts = blanks(ranked, detail.rows + 3);
  const [only] =
    facts.filter((line) => line.includes(": # ")).length === 1
      ? ranked.flatMap(({ missing = [] }) => missing.map(({ path }) => path.join(".")))
      : [];
  const all = [
    ...blocks,
    ...bullets("Others", others, 2, detail.headlines),
    ...(facts.length > 0
      ? [
          style.heading(`To settle what is unknown, set ${only ?? "these"} in fairgate.plan.yaml`, 2),
          style.yaml(facts),
        ]
      : []),
    ...bullets("Assumptions", assumptions, 2),
    ...bullets(
      "Could not be read",
      problems.map(({ place, message }) => `${place} ${message}`),
      2,
    ),
    ...(databases.length > 1 || detail !== everything
      ? [`Verdict: ${verdict}.${detail === everything ? "" : " --all prints the rest."}`]
      : []),
  ];
  return all.length > 0 ? `${all.join("\n\n")}\n` : "";
}

export function asText(report: Report, isWhole = false): string {
  return render(report, isWhole, {
    yaml: (lines) => lines.join("\n"),
    heading: (text, level) => (level === 2 ? `== ${safe(text)}` : level === 3 ? safe(text) : `  ${text}`),
    bullet: (text) => `  - ${safe(text)}`,
    grid(cells, firstNumber) {
      const rows = cells.map((row) => row.map(safe));
      const widths =
        rows[0]?.map((_, column) =>
          rows.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
        ) ?? [];
      const pad = (cell: string, column: number) =>
        column < firstNumber ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0);
      return rows.map((row) => `  ${row.map(pad).join("  ")}`.trimEnd()).join("\n");
    },
  });
}

export function asMarkdown(report: Report, isWhole = false): string {
  const escape = (text: string) => safe(text).replace(/[\\`*_[\]<>|&@#~$]/g, "\\$&");
  return render(report, isWhole, {
    yaml: (lines) => lines.map((line) => `    ${line}`).join("\n"),
    heading: (text, level) => `${"#".repeat(level)} ${escape(text)}`,
    bullet: (text) => `- ${escape(text)}`,
    grid([head = [], ...rows], firstNumber) {
      const rule = head.map((_, column) => (column < firstNumber ? "---" : "--:"));
      return [head, rule, ...rows.map((row) => row.map(escape))]
        .map((row) => `| ${row.join(" | ")} |`)
        .join("\n");
    },
  });
}
