import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { plan } from "../../src/plan/plan.js";
import { cases, project, runPlan, summary } from "./project.js";

const adviceOn = async (name: string, options = {}) =>
  (await plan({ folder: join(cases, name), ...options })).databases
    .flatMap(({ advice }) => advice)
    .join("\n");

test("the table gives the totals, and the file and line behind each number", async () => {
  const { status, stdout, stderr } = await runPlan([join(cases, "k8s-spring-hpa")]);
  expect([status, stderr]).toEqual([1, ""]);
  expect(stdout).toMatch(/lockers-api +HikariCP +10 +1 +12 +120 +156 +240\n/);
  expect(stdout).toMatch(/total +152 +188 +272\n/);
  expect(stdout).toMatch(/instances 10 +k8s\/app\.yaml:40\n/);
  expect(stdout).toMatch(/each 12 +k8s\/app\.yaml:8\n/);
  expect(stdout).toMatch(/budget 177 +k8s\/db\.yaml:26 /);
});

test("what is unknown fails only with --strict, and the report says how to supply it", async () => {
  const folder = join(cases, "k8s-knex-secret");
  const [lax, strict] = await Promise.all([runPlan([folder]), runPlan([folder, "--strict"])]);
  expect([lax.status, strict.status]).toEqual([0, 1]);
  expect(lax.stdout).toContain("set services.seedswap.pool in fairgate.plan.yaml");
});

test("an empty folder is an error, not a fit", async () => {
  const { status, stdout } = await runPlan([project({}), "--json"]);
  expect(status).toBe(2);
  expect(JSON.parse(stdout)).toMatchObject({ verdict: "unknown", databases: [] });
});

test("flags alone do the arithmetic, and read no file", async () => {
  const args = "--processes 8 --pool 15 --db-cores 4 --qps 500 --hold-ms 4 --db-memory-mb 1024 --json";
  const { status, stdout } = await runPlan(args.split(" "), { cwd: join(cases, "wordpress-fpm") });
  const report = JSON.parse(stdout);
  expect([status, summary(report)]).toEqual([1, ["postgres 97 120 120 exceeds"]]);
  const advice = report.databases[0].advice.join("\n");
  expect(advice).toContain("a pool of 12");
  expect(advice).toContain("About 9 connections");
  expect(advice).toContain("500/s × 4 ms is 2 connections");
  expect(advice).toContain(
    "1208 MB (5 MB and work_mem 4 MB each, plus shared_buffers 128 MB), which is over",
  );
});

test("rendered manifests on standard input replace the folder's, which still supplies the source", async () => {
  const cwd = join(cases, "k8s-go-no-cap");
  const input = `---\n# Source: chart/templates/a.yaml\n${readFileSync(join(cwd, "deploy/tidegauge.yaml"), "utf8").replace("replicas: 2", "replicas: 7")}`;
  const { stdout } = await runPlan(["-", "--json"], { cwd, input });
  expect(JSON.parse(stdout).databases[0].clients).toMatchObject([
    { library: "database/sql", instances: { value: 7, from: ["stdin:8"] } },
  ]);
});

test("--init writes a file that changes nothing until it is filled in, and never overwrites it", async () => {
  const folder = project({
    "compose.yml": 'services: { "a: b": { build: ., scale: "${N}" } }',
    "package.json": '{ "dependencies": { "pg": "8" } }',
  });
  expect((await runPlan([folder, "--init"])).status).toBe(0);
  expect(summary(await plan({ folder }))).toEqual(["postgres 97 unknown unknown unknown"]);
  const path = join(folder, "fairgate.plan.yaml");
  writeFileSync(path, readFileSync(path, "utf8").replace("instances: #", "instances: 3 #"));
  expect((await runPlan([folder, "--init"])).status).toBe(2);
  expect(summary(await plan({ folder }))).toEqual(["postgres 97 30 30 fits"]);
});

test.each([
  ["services:\n  a: { replicas: 2 }", /:2: there is no key replicas/],
  ["services:\n  a:\n    pool: many", /:3: pool must be a whole number/],
  ["services:\n  typo: { instances: 2 }", /no file defines the service typo/],
])("a mistake in fairgate.plan.yaml is refused with its line", async (text, message) => {
  await expect(plan({ folder: project({ "fairgate.plan.yaml": text }) })).rejects.toThrow(message);
});

test("a service's name stays text in Markdown and on a terminal", async () => {
  const folder = project({ "fairgate.plan.yaml": 'services: { "<b>|\\e[2J": { pool: 1 } }' });
  const { stdout } = await runPlan([folder, "--format", "markdown"]);
  expect(stdout).toContain("| \\<b\\>\\|\uFFFD\\[2J |");
});

test("the size that it advises is the largest that fits", async () => {
  const sized = (max: number) =>
    plan({
      folder: project({
        "compose.yml": "services: { a: { build: ., scale: 7 } }",
        "db.js": `require("knex")({ client: "pg", pool: { max: ${max} } })`,
      }),
    });
  expect((await sized(14)).databases[0].advice).toContain("a: set pool: { max: 13 } (db.js:1).");
  expect((await sized(13)).verdict).toBe("fits");
});

test.each([
  [
    "db.js",
    'new (require("typeorm").DataSource)({ type: "postgres", extra: { max: 200 } })',
    "extra: { max: 97 }",
  ],
  [
    "main.go",
    'package main\nfunc main() {\n\tc, _ := pgxpool.ParseConfig("")\n\tc.MaxConns = 200\n\tpgxpool.NewWithConfig(ctx, c)\n}',
    "MaxConns = 97",
  ],
  ["config/database.yml", "production: { url: postgres://db/app?pool=200, pool: 5 }", "pool=97 in the URL"],
  [
    "config/runtime.exs",
    'config :shop, Shop.Repo, url: "ecto://db/app?pool_size=200"',
    "pool_size=97 in the URL",
  ],
])("the advice for %s names the setting that wins", async (path, text, setting) => {
  const folder = project({
    "compose.yml": "services: { a: { build: . } }",
    "fairgate.plan.yaml": "services: { a: { processes: 1 } }",
    [path]: text,
  });
  expect((await plan({ folder })).databases[0].advice.join("\n")).toContain(`a: set ${setting} (`);
});

test("functions and hundreds of PHP workers need a pooler, and a few Node processes do not", async () => {
  expect(await adviceOn("serverless-postgresjs")).toContain("A pooler is needed");
  expect(await adviceOn("wordpress-fpm")).toMatch(/pm\.max_children = 40[^]*A pooler is needed/);
  expect(await adviceOn("compose-node-pg")).toMatch(
    /No pooler is needed[^]*connectionTimeoutMillis[^]*statement_timeout/,
  );
});

const pgApp = (size: string) => ({
  "db.js": `new (require("pg").Pool)({ host: "db", user: "app", max: ${size} });`,
});
const curesOf = async (files: Record<string, string>) =>
  (await plan({ folder: project(files) })).databases
    .flatMap(({ advice }) => advice)
    .filter((line) => line.includes(": set "));

test("no size is advised beside a load that is unknown, and nothing is said of a pooler", async () => {
  const compose = 'services: { a: { build: ., scale: 10 }, b: { build: ., scale: "${N}" } }';
  const [database] = (await plan({ folder: project({ "compose.yml": compose, ...pgApp("10") }) })).databases;
  expect(database).toMatchObject({ verdict: "exceeds", steady: "unknown", atLeast: 110 });
  expect(database.advice.join()).not.toMatch(/: set |pooler/);
});

test("a size is advised only if planning again with it fits", async () => {
  const behind = (line: string) => ({
    ...pgApp("200"),
    "compose.yml":
      'services: { a: { build: . }, db: { image: pgbouncer, volumes: ["./p.ini:/pgbouncer.ini"] }, pg: { image: postgres } }',
    "p.ini": `[databases]\n* = host=pg ${line}\n[pgbouncer]\nmax_client_conn = 500\ndefault_pool_size = 150\nreserve_pool_size = 7`,
  });
  expect(await curesOf(behind(""))).toEqual(["db: set default_pool_size = 90 (p.ini:5)."]);
  // The database's own size beats the default, so changing that would do nothing.
  expect(await curesOf(behind("pool_size=120"))).toEqual([]);
});

test("a limit of 0 CPUs is none", async () => {
  const compose = 'services: { a: { build: . }, db: { image: postgres, cpus: "0" } }';
  const { databases } = await plan({ folder: project({ "compose.yml": compose, ...pgApp("5") }) });
  expect(databases[0].verdict).toBe("fits");
  expect(databases[0].advice.join()).not.toContain("cores");
});

test("the facts that it asks for can be pasted below a file that exists, and settle the verdict", async () => {
  const folder = project({
    "compose.yml": 'services: { "a: b": { image: acme/crm, depends_on: [db] }, db: { image: postgres } }',
    "fairgate.plan.yaml": "services:\n  laptops: { pool: 1 }\n",
  });
  const [block] = /^services:\n( .*\n)+/m.exec((await runPlan([folder])).stdout) ?? [""];
  writeFileSync(join(folder, "fairgate.plan.yaml"), block.replaceAll(": # ", ": 3 # "), { flag: "a" });
  expect(summary(await plan({ folder }))).toEqual(["postgres 97 10 10 fits"]);
});

test("a long report is cut to two screens with its worst verdict first, and --all prints the rest", async () => {
  const files = Array.from({ length: 30 }, (_, n) => [
    `compose.s${n}.yml`,
    `services: { a: { build: ., scale: ${n === 29 ? 10 : 1} } }`,
  ]);
  const folder = project({ ...Object.fromEntries(files), ...pgApp("10") });
  const [short, all] = await Promise.all([runPlan([folder]), runPlan([folder, "--all"])]);
  expect(short.stdout.split("\n").length).toBeLessThanOrEqual(64);
  expect(short.stdout).toContain("exceeds. 100 steady");
  expect(all.stdout.match(/^ +total /gm)).toHaveLength(30);
});

test("the built command has every parser inside it", async () => {
  const names = ["procfile-rails-sidekiq", "k8s-go-no-cap", "pgbouncer-fastapi", "compose-node-pg"];
  for (const folder of names.map((name) => join(cases, name)))
    expect(summary(JSON.parse((await runPlan([folder, "--json"])).stdout))).toEqual(
      summary(await plan({ folder })),
    );
});
