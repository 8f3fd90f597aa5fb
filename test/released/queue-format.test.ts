import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import Database from "../../dist/better-sqlite3.js";
import { gcc } from "../native/compile.js";
import { scratchFile } from "../support/scratch.js";

test("every field of the queue's file is where format 1 has it", async () => {
  await expect(gcc("-fsyntax-only", "test/released/queue-format.c")).resolves.toMatchObject({ stderr: "" });
});

test("the library writes format 1", () => {
  const file = scratchFile();
  const db = new Database(file);
  onTestFinished(() => void db.close());
  const bytes = db.exclusive(() => readFileSync(`${file}-queue`));
  expect({
    size: bytes.length,
    magic: bytes.toString("latin1", 0, 16),
    holder: bytes.readUInt32LE(160),
  }).toEqual({ size: 416408, magic: "fairgate queue 1", holder: process.pid });
});
