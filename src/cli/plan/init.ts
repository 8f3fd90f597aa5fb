import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { codeOf } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import type { Figure } from "../../plan/model/figure.js";
import { overridesName } from "../../plan/plan.js";
import type { Report } from "../../plan/verdict/report.js";
import { wrongUse } from "../failure.js";
import { yamlKey } from "./render.js";

/** What was found is a comment, so that it goes on following its file. What is unknown is a key to fill in. */
function entry(key: string, { value, from, note }: Figure): string {
  const origin = printable([note, from.join(", ")].filter(Boolean).join("; "), 300);
  return value === "unknown"
    ? `    ${key}: # unknown: ${origin}`
    : `    # ${key}: ${value}${origin ? ` # ${origin}` : ""}`;
}

function section(title: string, members: [string, string[]][]): string[] {
  return [
    "",
    `${title}:`,
    ...[...new Map(members)].flatMap(([name, lines]) => [`  ${yamlKey(name)}:`, ...lines]),
  ];
}

/** Writes fairgate.plan.yaml, and gives the line to print. */
export function writeOverrides(folder: string, { databases }: Report): string {
  const clients = databases
    .flatMap((database) => database.clients)
    .filter(({ service, library }) => !service.startsWith("(") && library !== "pooler");
  const lines = [
    "# What `fairgate plan` cannot read from the project's files. A value here beats theirs.",
    "version: 1",
    "# appCores: 4",
    ...section(
      "databases",
      databases.map(({ name, budget, budgetBasis }) => [
        name,
        [
          budget === "unknown"
            ? entry("maxConnections", { value: budget, ...budgetBasis })
            : `    # maxConnections: # now ${printable(budgetBasis.note ?? "")}`,
          "    # cores: 4",
        ],
      ]),
    ),
    ...section(
      "services",
      clients.map(({ service, instances, processes, each }) => [
        service,
        [entry("instances", instances), entry("processes", processes), entry("pool", each)],
      ]),
    ),
    "  # Add what is in no file, such as cron jobs, laptops or another team's service:",
    "  # reports:",
    "  #   instances: 2",
    "  #   pool: 5",
  ];
  const path = join(folder, overridesName);
  try {
    writeFileSync(path, `${lines.join("\n")}\n`, { flag: "wx" });
  } catch (error) {
    throw wrongUse(
      codeOf(error) === "EEXIST"
        ? `${path} is there already. Edit it, or delete it first.`
        : `Cannot write ${path} (${codeOf(error)}).`,
    );
  }
  return `Wrote ${printable(path, 1000)}.\n`;
}
