/** What the framework that made a file tells of its columns. Its SQL on a server needs the types that it would make. */
import { quoted, type Table, type Type } from "../model.js";

export type Maker = "django" | "rails" | "alembic" | "prisma";

const signs = new Map<string, Maker>([
  ["django_migrations", "django"],
  ["ar_internal_metadata", "rails"],
  ["alembic_version", "alembic"],
  ["_prisma_migrations", "prisma"],
]);

export function makerOf(tables: readonly { name: string }[]): Maker | undefined {
  return tables.map(({ name }) => signs.get(name)).find((maker) => maker !== undefined);
}

/** Django's JSONField is text with this check, which the server's JSON type stands for. */
export function isDjangoJson(column: string, { sql }: { sql: string }): boolean {
  return sql === `CHECK ((JSON_VALID(${quoted(column)}) OR ${quoted(column)} IS NULL))`;
}

/** What Django will find amiss in tables that it did not make. */
export function djangoNotes(tables: readonly Table[], dialect: "postgres" | "mysql"): string[] {
  const cure = "let Django make the tables, and use --data-only.";
  const uuids = tables.flatMap(({ name: table, columns }) =>
    columns.filter(({ type }) => type.kind === "uuid").map(({ name }) => `${table}.${name}`),
  );
  const notes = uuids.map(
    (label) => `${label} is taken for a UUIDField. A server with a type for UUIDs adds dashes.`,
  );
  if (dialect === "mysql")
    return [
      ...notes,
      `In these tables Django's iexact and icontains tell case apart, and a DecimalField has 30 places. To avoid that, ${cure}`,
    ];
  const doubtful = tables.flatMap(({ name: table, columns, foreignKeys }) =>
    columns
      .filter(
        ({ name, declared }) =>
          declared === "bigint" && !foreignKeys.some((key) => key.columns.includes(name)),
      )
      .map(({ name }) => `${table}.${name}`),
  );
  return [
    ...notes,
    ...doubtful.map((label) => `${label} arrives as a number. If it is a DurationField, ${cure}`),
  ];
}

export function typeFor(maker: Maker | undefined, declared: string, type: Type): Type {
  if (maker === "django") {
    if (declared === "char(32)") return { kind: "uuid" };
    return declared === "char(39)" ? { kind: "text", postgresName: "inet" } : type;
  }
  // Given times with a zone, Python could not subtract them from its own, which have none.
  return maker && type.kind === "timestamp" ? { ...type, postgresName: "timestamp" } : type;
}
