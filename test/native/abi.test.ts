import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { root } from "../support/processes.js";
import { condaProgram, lacks } from "../support/tools.js";
import { gcc } from "./compile.js";

const amalgamation = "node_modules/better-sqlite3/deps/sqlite3";
const node24 = condaProgram("node24", "node");
const headersOf = (node: string) => join(dirname(node), "../include/node");
const read = (path: string) => readFileSync(join(root, path), "utf8");

function check(node: string, ...flags: string[]) {
  // A Node that links the system's libuv leaves its headers one folder up.
  const folders = ["-isystem", headersOf(node), "-idirafter", dirname(headersOf(node))];
  return gcc("-fsyntax-only", ...folders, ...flags, "test/native/abi.c");
}

describe.skipIf(lacks("libsqlite3-dev", existsSync("/usr/include/sqlite3ext.h")) || lacks("Node 24", node24))(
  "the library's own declarations",
  () => {
    test("agree with the system's SQLite, and with this Node", async () => {
      await expect(check(process.execPath)).resolves.toMatchObject({ stderr: "" });
    });

    test("agree with the source of better-sqlite3's SQLite, and with Node 24", async () => {
      const checked = check(node24!, "-isystem", amalgamation, "-include", "sqlite3.c");
      await expect(checked).resolves.toMatchObject({ stderr: "" });
    });

    test("are all compared", () => {
      const declared = read("native/extension/sqlite.h").match(/(?<=\(\*)\w+(?=\))|\b[A-Z_\d]+(?= = )/g)!;
      const compared = new Set(read("test/native/abi.c").match(/\w+/g));
      expect(declared.filter((name) => !compared.has(name))).toEqual([]);
    });
  },
);
