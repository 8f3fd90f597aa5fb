import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join, relative } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { open } from "../../../dist/index.js";
import { brokerStatus, stopBroker } from "../../../dist/sqlite/control/broker-control.js";
import { canonicalFile } from "../../../dist/sqlite/file.js";
import { gated, insert, valuesIn } from "../../support/brokers.js";
import { failureOf, opened, openedDirect } from "../../support/databases.js";
import { fill, isRoot, publicCopy, smallDisk } from "../../support/privileges.js";
import { startNode } from "../../support/processes.js";
import { scratchFile, scratchFolder } from "../../support/scratch.js";

test("one file has one gate, by whichever name, even a link made before the file", async () => {
  const folder = scratchFolder();
  const links = scratchFolder();
  const file = join(folder, "jobs é 100%.db");
  symlinkSync(file, join(links, "file"));
  symlinkSync(folder, join(links, "folder"));
  const names = [
    join(links, "file"),
    join(links, "folder", "jobs é 100%.db"),
    relative(process.cwd(), file),
    pathToFileURL(file),
    pathToFileURL(file).href,
    `file:${encodeURI(file)}`,
  ];
  for (const name of names) await opened(name as string, { fallback: false });
  expect((await brokerStatus(file)).clients).toBe(names.length);
  expect(readdirSync(links)).toEqual(["file", "folder"]);
  rmSync(join(links, "folder"));
});

test("a path far longer than a socket's may be has a gate", async () => {
  const folder = join(scratchFolder(), "é".repeat(100), "x".repeat(150));
  mkdirSync(folder, { recursive: true });
  const { file, db } = await gated(join(folder, "test.db"));
  await db.run(insert, [1]);
  expect(existsSync(`${file}-gate/socket`)).toBe(true);
});

test("SQLite's URI for a database in memory is not taken for a file's name", () => {
  expect(canonicalFile("file::memory:")).toBe(":memory:");
});

test("a path that can hold no database is an error that names it and the cause, and makes nothing", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, "plain"), "");
  symlinkSync(join(folder, "gone", "a.db"), join(folder, "link"));
  for (const [path, cause] of [
    [join(folder, "missing", "a.db"), `the folder ${folder}/missing does not exist`],
    [join(folder, "link"), `the folder ${folder}/gone does not exist`],
    [join(folder, "plain", "a.db"), "not a directory"],
    [folder, "it is a folder"],
    [`${folder}/new/`, "names a folder"],
    [`${folder}/a.db\n`, "white space"],
  ]) {
    const error = await failureOf(opened(path));
    expect(error).toMatchObject({ code: "FAIRGATE_CONFIG", outcome: "not-started" });
    expect(error.message).toContain(path.trim());
    expect(error.message).toContain(cause);
  }
  expect(readdirSync(folder)).toEqual(["link", "plain"]);
});

test("a file that is not a database is named, and left as it was", async () => {
  const file = scratchFile("notes.txt");
  const text = "These are my notes.\n".repeat(100);
  writeFileSync(file, text);
  for (const opening of [() => open(file), () => openedDirect(file), () => open(file, { readonly: true })]) {
    expect(await failureOf(opening())).toMatchObject({
      code: "SQLITE_NOTADB",
      message: `file is not a database: ${file}`,
      outcome: "not-started",
    });
  }
  expect(readFileSync(file, "utf8")).toBe(text);
});

test("a read-only folder is named", async () => {
  const file = scratchFile();
  chmodSync(dirname(file), 0o555);
  const script = startNode(
    `import { open } from "fairgate";
     await open(process.argv[1]).catch((error) => console.log(error.code, error.message));`,
    [file],
    // Root may write anywhere.
    isRoot ? { uid: 61001, gid: 61001, cwd: publicCopy() } : {},
  );
  expect(await script.output()).toContain(
    `FAIRGATE_CONFIG Cannot open ${file}: the folder ${dirname(file)} is read-only`,
  );
});

test("a disk that fills up fails the write, loses nothing, and is written to again once there is room", async (context) => {
  const disk = smallDisk(context);
  const { file, db } = await gated(join(disk, "test.db"));
  await db.run(insert, ["before"]);
  const free = fill(disk);
  const errors = await Promise.all([1, 2, 3].map(() => failureOf(db.run(insert, ["x".repeat(50_000)]))));
  for (const error of errors)
    expect(error).toMatchObject({
      code: "SQLITE_FULL",
      message: `database or disk is full: ${file}`,
      outcome: "rolled-back",
    });
  free();
  await db.run(insert, ["after"]);
  expect(await valuesIn(db)).toEqual(["before", "after"]);
});

test("opening a database, new or old, on a full disk names the path and the cause", async (context) => {
  const disk = smallDisk(context);
  await (await gated(join(disk, "old.db"))).db.close();
  const free = fill(disk);
  for (const file of [join(disk, "old.db"), join(disk, "new.db")]) {
    const { message } = await failureOf(opened(file));
    expect(message).toContain(file);
    expect(message).toContain("disk is full");
  }
  free();
  await stopBroker(join(disk, "new.db"));
  await gated(join(disk, "new.db"));
  expect(readFileSync(join(disk, "new.db-gate/.gitignore"), "utf8")).toBe("*\n");
});

test("a sqlite: URL is refused, and not taken for a file of that name", async () => {
  await expect(open("sqlite:a.db")).rejects.toThrow('leave out "sqlite:"');
});
