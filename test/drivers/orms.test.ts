import Stock from "better-sqlite3";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { startNode } from "../support/processes.js";
import { scratchFile } from "../support/scratch.js";

const processes = 4;
const rounds = 25;
const schema = ["CREATE TABLE counter (n INTEGER)", "INSERT INTO counter VALUES (0)"];

// Each has `db`, the drop-in's connection, and defines `migrate` and `increment` in the ORM's own terms.
const recipes = {
  Kysely: `
    import { Kysely, Migrator, SqliteDialect, sql } from "kysely";
    const orm = new Kysely({ dialect: new SqliteDialect({ database: db }) });
    const up = async (orm) => { for (const text of schema) await sql.raw(text).execute(orm); };
    const migrator = new Migrator({ db: orm, provider: { getMigrations: async () => ({ first: { up } }) } });
    const migrate = async () => { const { error } = await migrator.migrateToLatest(); if (error) throw error; };
    const increment = () => orm.transaction().execute(async (tx) => {
      const { n } = await tx.selectFrom("counter").select("n").executeTakeFirst();
      await tx.updateTable("counter").set({ n: n + 1 }).execute();
    });`,
  Drizzle: `
    import { drizzle } from "drizzle-orm/better-sqlite3";
    import { migrate as apply } from "drizzle-orm/better-sqlite3/migrator";
    import { integer, sqliteTable } from "drizzle-orm/sqlite-core";
    const counter = sqliteTable("counter", { n: integer() });
    const orm = drizzle(db);
    const migrate = () => apply(orm, { migrationsFolder: process.argv[2] });
    const increment = () => orm.transaction((tx) => {
      tx.update(counter).set({ n: tx.select().from(counter).get().n + 1 }).run();
    });`,
  Knex: `
    import knex from "knex";
    import Client from "knex/lib/dialects/better-sqlite3/index.js";
    class GatedClient extends Client { _driver() { return Database; } }
    const orm = knex({ client: GatedClient, connection: { filename: db.name }, useNullAsDefault: true });
    const up = async (orm) => { for (const text of schema) await orm.raw(text); };
    const migrationSource = { getMigrations: async () => ["first"], getMigrationName: String, getMigration: async () => ({ up, down() {} }) };
    const migrate = () => orm.migrate.latest({ migrationSource });
    const increment = () => orm.transaction(async (tx) => {
      const { n } = await tx("counter").first();
      await tx("counter").update({ n: n + 1 });
    });`,
};

function drizzleMigrations(folder: string) {
  mkdirSync(join(folder, "meta"), { recursive: true });
  writeFileSync(join(folder, "meta/_journal.json"), JSON.stringify({ entries: [{ when: 1, tag: "first" }] }));
  writeFileSync(join(folder, "first.sql"), schema.join(";\n--> statement-breakpoint\n"));
  return folder;
}

test.each(Object.entries(recipes))(
  "%s migrates once and loses no increment, with processes racing",
  async (_, recipe) => {
    const file = scratchFile();
    const folder = drizzleMigrations(join(dirname(file), "migrations"));
    const script = `
    import { once } from "node:events";
    import Database from "fairgate/better-sqlite3";
    const db = new Database(process.argv[1]);
    const schema = ${JSON.stringify(schema)};
    ${recipe}
    const together = () => (console.log("ready"), once(process.stdin, "data"));
    await together();
    await db.exclusive(migrate);
    await together();
    for (let round = 0; round < ${rounds}; round++) await increment();
    process.exit();`;
    const programs = Array.from({ length: processes }, () => startNode(script, [file, folder]));
    for (let phase = 0; phase < 2; phase++) {
      await Promise.all(programs.map((program) => program.line()));
      for (const program of programs) program.tell();
    }
    await Promise.all(programs.map((program) => program.output()));
    const db = new Stock(file);
    expect(db.prepare("SELECT n FROM counter").pluck().all()).toEqual([processes * rounds]);
    db.close();
  },
);
