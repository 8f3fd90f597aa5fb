import { existsSync, symlinkSync } from "node:fs";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { plan } from "../../src/plan/plan.js";
import { parseAddress } from "../../src/plan/pools/address.js";
import { scalar } from "../../src/plan/model/value.js";
import { project, summary } from "./project.js";

const node = { "package.json": '{ "dependencies": { "pg": "8" } }' };
const compose = "services:\n  app:\n    build: .\n";
const isUnknown = ["postgres 97 unknown unknown unknown"];
const planOf = (files) => plan({ folder: project(files) });

test.each([
  ["YAML", { "compose.yml": `${compose}    ports: [80\n  db: {}\n` }, /^compose\.yml:[45]$/],
  [
    "an override",
    { "compose.yml": compose, "compose.override.yml": "services:\n\tapp: {}\n" },
    /override\.yml:2$/,
  ],
  ["JSON", { "compose.yml": compose, "package.json": '{\n"dependencies": { "pg" }\n}' }, /^package\.json:2$/],
  ["JavaScript", { "compose.yml": compose, "db.js": "\nnew Pool({ max: 5 " }, /^db\.js:2$/],
  ["a no-break space", { Procfile: "web: A=1\u00A0node a.js" }, /^Procfile:1$/],
  ["a shell command", { Procfile: 'web: node "a.js' }, /^Procfile:1$/],
  [
    "a Helm template",
    {
      "chart/templates/a.yaml": "apiVersion: apps/v1\nkind: Deployment\nspec:\n  replicas: {{ .Values.n }}\n",
    },
    /a\.yaml:4$/,
  ],
  ["a file over the limit", { "compose.yml": compose + "#".repeat(5_000_000) }, /^compose\.yml$/],
  ["a file that is not text", { "compose.yml": Buffer.from(compose, "utf16le") }, /^compose\.yml$/],
  ["nesting without end", { "compose.yml": `services: ${"[".repeat(50_000)}` }, /^compose\.yml:1$/],
  [
    "a file that includes itself",
    { "compose.yml": `include: [compose.yml, compose.yml]\n${compose}` },
    /^compose\.yml$/,
  ],
  ["a service that extends itself", { "compose.yml": `${compose}    extends: app\n` }, /^compose\.yml:4$/],
  ["an alias inside its anchor", { "compose.yml": `x: &a [*a]\n${compose}` }, /^compose\.yml:1$/],
])("%s that cannot be read is named with its line, and the total is unknown", async (_, files, place) => {
  const report = await planOf({ ...node, ...files });
  expect(report.problems.map((problem) => problem.place)).toContainEqual(expect.stringMatching(place));
  expect(summary(report)).toEqual(isUnknown);
});

test("a broken manifest spoils the totals of the sound ones beside it", async () => {
  const job =
    "{ apiVersion: batch/v1, kind: Job, metadata: { name: a }, spec: { template: { spec: { containers: [{ image: a }] } } } }";
  expect(summary(await planOf({ ...node, "a.yaml": job }))).toEqual(["postgres 97 10 10 fits"]);
  expect(summary(await planOf({ ...node, "a.yaml": job, "b.yaml": job.slice(0, -1) }))).toEqual(isUnknown);
});

test("a YAML alias bomb is refused", async () => {
  const levels = Array.from(
    { length: 30 },
    (_, n) => `x-${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`).join()}]`,
  );
  const { problems } = await planOf({ "compose.yml": ["x-0: &a0 [a]", ...levels, compose].join("\n") });
  expect(problems[0].message).toMatch(/expand without bound/);
});

test("links that loop and a pipe are passed over", async () => {
  const folder = project({ ...node, "compose.yml": compose });
  symlinkSync(".", join(folder, "again"));
  symlinkSync("loop.yml", join(folder, "loop.yml"));
  execFileSync("mkfifo", [join(folder, "pipe.yml")]);
  const report = await plan({ folder });
  expect(summary(report)).toEqual(["postgres 97 10 10 fits"]);
  expect(report.problems).toEqual([{ place: "loop.yml", message: "is a loop of symbolic links" }]);
});

test("ignored and vendored files are not read, and a deeper .gitignore can take one back", async () => {
  const pool = (max: number) => `new (require("pg").Pool)({ max: ${max} });`;
  const files = {
    "compose.yml": compose,
    ".gitignore": "gen/\r\n*.local.js",
    "gen/a.js": pool(100),
    "node_modules/x/a.js": pool(200),
    "a.local.js": pool(400),
  };
  const report = await planOf({
    ...node,
    ...files,
    "src/.gitignore": "!b.local.js",
    "src/b.local.js": pool(7),
  });
  expect(summary(report)).toEqual(["postgres 97 7 7 fits"]);
});

test("the project's code is never run", async () => {
  const mark = join(project({}), "ran");
  const report = await planOf({
    ...node,
    "ecosystem.config.js": `require("fs").writeFileSync("${mark}", ""); module.exports = { apps: [{ script: "a.js" }] };`,
    Procfile: `web: node a.js $(touch ${mark})`,
  });
  expect(report.databases).toHaveLength(2);
  expect(existsSync(mark)).toBe(false);
});

test.each([
  ["recursion", "const f = (n) => f(n) + f(n) + f(n) + f(n) + f(n); const max = f(1);"],
  ["text that doubles", `let max = "1"; ${"max += max;".repeat(60)}`],
  ["branches that double", `let max = 1; ${"if (x.y) max = max + 1;".repeat(200)}`],
  ["a value that is its own import", 'const { max } = require("./db.js"); exports.max = max;'],
])("code that would not end (%s) is unknown", async (_, code) => {
  const report = await planOf({
    ...node,
    "compose.yml": compose,
    "db.js": `${code} new (require("pg").Pool)({ max });`,
  });
  expect(summary(report)).toEqual(isUnknown);
});

test("no password reaches the report, wherever it stands", async () => {
  const report = await planOf({
    ...node,
    "compose.yml": `${compose}    environment: { DATABASE_URL: "postgres://a:x@hunter2/b?c@db/x", N: hunter2 }\n  pool: { image: pgbouncer, volumes: ["./p.ini:/pgbouncer.ini"] }`,
    "p.ini": "[databases]\nx = host=db password=a hunter2",
    "db.js": 'new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL, max: process.env.N });',
    "k8s.yaml": 'apiVersion: v1\nkind: Secret\nstringData: { a: "hunter2 }',
  });
  expect(report.problems).toHaveLength(2);
  expect(JSON.stringify(report)).not.toContain("hunter2");
});

test("a URL gives its host whatever its password holds", () => {
  const password = fc.string({ unit: fc.constantFrom(..."ab1@/?#:%&") });
  fc.assert(
    fc.property(password, (secret) => {
      expect(parseAddress(scalar(`postgres://app:${secret}@db:5432/shop?sslmode=require`)).hosts).toEqual([
        "db:5432",
      ]);
    }),
    { seed: 7, numRuns: 500 },
  );
});
