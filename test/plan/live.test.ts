import { MongoClient } from "mongodb";
import mysql from "mysql2/promise";
import { expect, onTestFinished, test } from "vitest";
import { plan } from "../../src/plan/plan.js";
import { mongodProgram, startMongoDB } from "../support/mongodb.js";
import { mariadbd, startMariadb } from "../support/mysql.js";
import { lacks } from "../support/tools.js";
import { project } from "./project.js";

const observedAt = async (db: string) => (await plan({ folder: project({}), db })).databases[0].observed;

test.skipIf(lacks("MariaDB", mariadbd))("--db counts MariaDB's connections by user", async () => {
  const server = await startMariadb();
  onTestFinished(server.remove);
  const held = await Promise.all([1, 2].map(() => mysql.createConnection(server.url)));
  const observed = await observedAt(server.url);
  await Promise.all(held.map((connection) => connection.end()));
  expect(observed?.groups).toContainEqual(expect.objectContaining({ user: "app", connections: 2 }));
});

test.skipIf(lacks("MongoDB", mongodProgram))("--db counts MongoDB's connections by application", async () => {
  const server = await startMongoDB();
  onTestFinished(server.remove);
  const client = new MongoClient(server.url, { appName: "shop" });
  await client.db("admin").command({ ping: 1 });
  const observed = await observedAt(server.url);
  await client.close();
  expect(observed?.groups.flatMap(({ application }) => application ?? [])).toEqual(["shop"]);
});
