/** What the proxy and `doctor` ask of the catalogue. None of it locks a table of the user's, so a migration cannot block it. */

/** Objects that came with the server have lower ids. */
const firstUserId = 16_384;

/** The built-in functions that matter, by their ids, which never change. */
export const builtIn = {
  setConfig: 2078,
  nextval: 1574,
  lock: [2880, 2881, 2886, 2887],
  tryLock: [2882, 2883, 2888, 2889],
  unlock: [2884, 2885, 2890, 2891, 2892],
  transactionLock: [3089, 3090, 3093, 3094],
} as const;

/** The rest runs with none of the client's own functions, operators and time limit in its way. */
export const preamble =
  "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; " +
  "SET LOCAL search_path = pg_catalog, pg_temp; ";

const versions = (table: string, where = "true"): string =>
  `(SELECT count(*) || ':' || coalesce(sum(xmin::text::int8), 0) FROM ${table} WHERE ${where})`;
const own = `oid >= ${firstUserId}`;

/**
 * One row: a text that changes with the schema, whether DISCARD SEQUENCES would throw cached values away, and how
 * many milliseconds this took.
 */
export const fingerprintSql = `SELECT concat_ws(' ', ${[
  ...["pg_proc", "pg_rewrite", "pg_constraint", "pg_operator", "pg_cast"].map((table) =>
    versions(table, own),
  ),
  ...["pg_trigger", "pg_policy", "pg_attrdef", "pg_inherits", "pg_event_trigger"].map((table) =>
    versions(table),
  ),
  versions("pg_description", `objoid >= ${firstUserId} AND classoid = 'pg_proc'::regclass`),
  `(SELECT sum((hashname(relname)::int8 # oid::int8) + relnatts) FROM pg_class WHERE ${own} AND relpersistence <> 't')`,
].join(", ")}), EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1),
  1000 * extract(epoch FROM clock_timestamp() - statement_timestamp())`;

const hex = (text: string): string => `encode(convert_to(${text}, getdatabaseencoding()), 'hex')`;

/** Every word that may stand where a function or a table does, with a space between them. */
export const wordsSql = `SELECT ${hex("string_agg(DISTINCT word, ' ')")} FROM (
  SELECT proname::text FROM pg_proc UNION ALL SELECT word FROM pg_get_keywords()
  UNION ALL SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')) words (word)`;

/** What sets an object off: a call, any use of a relation or a type, a write to a relation, or any DDL. */
export type Activation = "call" | "read" | "write" | "operator" | "ddl";

const matters = [
  builtIn.setConfig,
  ...builtIn.lock,
  ...builtIn.tryLock,
  ...builtIn.unlock,
  ...builtIn.transactionLock,
];
const callsAny = (tree: string): string => `${tree}::text ~ 'funcid ([0-9]{5,}|${matters.join("|")}) '`;
const calls = (id: string): string => `':funcid ' || ${id}::oid`;
const writes = (id: string): string => `':commandType 2 :relid ' || ${id}`;

interface Branch {
  readonly kind: string;
  readonly activation: string;
  /** `x` is the object's own row, and `o` is that of the function, relation or type that it belongs to. */
  readonly from: string;
  readonly name: string;
  readonly tree: string;
  readonly id?: string;
  readonly more?: string;
}

function onRelation(
  kind: string,
  activation: string,
  table: string,
  column: string,
  tree: string,
  where = "true",
): Branch {
  const from = `${table} x JOIN pg_class o ON o.oid = x.${column} WHERE o.${own} AND ${where}`;
  return { kind, activation, from, name: "o.relname", tree };
}

function onType(kind: string, table: string, column: string, tree: string, where: string): Branch {
  const from = `${table} x JOIN pg_type o ON o.oid = x.${column} WHERE x.${own} AND ${where}`;
  return { kind, activation: "'read'", from, name: "o.typname", tree };
}

function branches(version: number): Branch[] {
  const write = "'write'";
  const indexed = "concat(x.indexprs, x.indpred)";
  const aggregate = `(SELECT ${["aggtransfn", "aggfinalfn", "aggmtransfn"].map(calls).join(" || ' ' || ")} FROM pg_aggregate WHERE aggfnoid = o.oid)`;
  return [
    {
      kind: "function",
      // A function of a row can be called as if it were a column.
      activation:
        "CASE WHEN (SELECT typtype FROM pg_type WHERE oid = o.proargtypes[0]) = 'c' THEN 'read' ELSE 'call' END",
      from: `pg_proc o JOIN pg_language l ON l.oid = o.prolang
        LEFT JOIN pg_description x ON x.objoid = o.oid AND x.classoid = 'pg_proc'::regclass WHERE o.${own}`,
      name: "o.proname",
      tree: `concat(o.proargdefaults, ${version >= 140_000 ? "o.prosqlbody, " : ""}${aggregate})`,
      id: "o.oid || ':' || o.xmin::text",
      more: `l.lanname::text, o.prosrc, x.description,
        CASE WHEN coalesce(o.proargmodes[1:o.pronargs] <@ '{i,b}', true) THEN coalesce(array_to_string(o.proargnames[1:o.pronargs], ','), '') END,
        (SELECT 'yes' FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = o.oid AND deptype = 'e' LIMIT 1)`,
    },
    onRelation(
      "view",
      "'read'",
      "pg_rewrite",
      "ev_class",
      "x.ev_action",
      "x.ev_type = '1' AND o.relkind = 'v'",
    ),
    onRelation(
      "rule",
      write,
      "pg_rewrite",
      "ev_class",
      "concat(x.ev_action, x.ev_qual)",
      "(x.ev_type <> '1' OR o.relkind <> 'v')",
    ),
    onRelation(
      "trigger",
      write,
      "pg_trigger",
      "tgrelid",
      `concat(x.tgqual, ${calls("x.tgfoid")})`,
      `x.tgenabled <> 'D' AND (x.tgfoid >= ${firstUserId} OR x.tgqual IS NOT NULL)`,
    ),
    onRelation("policy", "'read'", "pg_policy", "polrelid", "concat(x.polqual, x.polwithcheck)"),
    onRelation("default", write, "pg_attrdef", "adrelid", "x.adbin", callsAny("x.adbin")),
    onRelation("constraint", write, "pg_constraint", "conrelid", "x.conbin", callsAny("x.conbin")),
    onRelation(
      "foreign key",
      write,
      "pg_constraint",
      "confrelid",
      writes("x.conrelid"),
      "(x.confdeltype IN ('c', 'n', 'd') OR x.confupdtype IN ('c', 'n', 'd'))",
    ),
    { ...onRelation("index", write, "pg_index", "indrelid", indexed, callsAny(indexed)), id: "x.indexrelid" },
    {
      ...onRelation(
        "child",
        write,
        "pg_inherits",
        "inhparent",
        writes("x.inhrelid"),
        "o.relkind IN ('r', 'p')",
      ),
      id: "x.inhrelid",
    },
    {
      ...onRelation(
        "column",
        write,
        "pg_depend",
        "objid",
        "':resulttype ' || x.refobjid",
        `x.classid = 'pg_class'::regclass AND x.refclassid = 'pg_type'::regclass AND x.refobjid IN (SELECT oid FROM pg_type WHERE typtype = 'd' AND ${own})`,
      ),
      id: "x.objid || ':' || x.refobjid",
    },
    onType("check", "pg_constraint", "contypid", "x.conbin", callsAny("x.conbin")),
    onType(
      "domain",
      "pg_type",
      "oid",
      "concat(x.typdefaultbin, ':resulttype ', x.typbasetype)",
      "x.typtype = 'd'",
    ),
    onType("cast", "pg_cast", "castsource", calls("x.castfunc"), `x.castsource >= ${firstUserId}`),
    onType("cast", "pg_cast", "casttarget", calls("x.castfunc"), `x.casttarget >= ${firstUserId}`),
    {
      kind: "operator",
      activation: "'operator'",
      from: `pg_operator x JOIN pg_operator o USING (oid) WHERE o.${own}`,
      name: "o.oprname",
      tree: calls("o.oprcode"),
    },
    {
      kind: "event trigger",
      activation: "'ddl'",
      from: "pg_event_trigger x JOIN pg_event_trigger o USING (oid) WHERE o.evtenabled <> 'D'",
      name: "o.evtname",
      tree: calls("o.evtfoid"),
    },
  ];
}

function objects(version: number): string {
  const selects = branches(version).map(
    ({
      kind,
      activation,
      from,
      name,
      tree,
      id = "x.oid",
      more = "NULL::text, NULL::text, NULL::text, NULL::text, NULL::text",
    }) =>
      `SELECT concat_ws(':', '${kind}', ${id}, x.xmin, o.oid, hashname(${name})), '${kind}', ${activation}, o.oid,
        ${name}::text, (${tree})::text, ${more} FROM ${from}`,
  );
  return `(${selects.join(" UNION ALL ")}) objects (key, kind, activation, owner, name, tree, language, source, comment, parameters, extension)`;
}

/** Rows of (key, bytes of source), for all that may run code. An object that changes gets a new key. */
export function keysSql(version: number, limit: number): string {
  return `SELECT key, octet_length(source) FROM ${objects(version)} LIMIT ${limit}`;
}

/** Text that a user wrote is in hex, so that no encoding can fail on it. */
export const objectColumns = [
  "key",
  "kind",
  "activation",
  "owner",
  "name",
  "references",
  "tree",
  "language",
  "source",
  "comment",
  "parameters",
  "extension",
] as const;
export type ObjectRow = Readonly<Record<(typeof objectColumns)[number], string | null>>;

/** Rows of `objectColumns`, for the given keys or for all. */
export function objectsSql(version: number, keys?: readonly string[]): string {
  const references = `(SELECT string_agg(DISTINCT found[1], ',') FROM
    regexp_matches(tree, ':((?:funcid|opfuncid|aggfnoid|winfnoid|relid|resulttype|commandType) [0-9]+)', 'g') found)`;
  const tree = `CASE WHEN strpos(tree, ':funcid ${builtIn.setConfig} ') > 0 THEN ${hex("tree")} END`;
  const values = [
    "key",
    "kind",
    "activation",
    "owner::text",
    hex("name"),
    references,
    tree,
    "language::text",
    hex("source"),
    hex("comment"),
    hex("parameters"),
    "extension",
  ];
  const which = keys ? ` WHERE key = ANY ('{${keys.map((key) => `"${key}"`).join(",")}}')` : "";
  return `SELECT ${values.map((value, index) => `${value} AS "${objectColumns[index] ?? ""}"`).join(", ")} FROM ${objects(version)}${which}`;
}
