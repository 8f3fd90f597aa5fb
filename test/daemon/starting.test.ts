import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { runtimeDirAt, makeRuntimeDir } from "../../dist/daemon/runtime-dir.js";
import { lastWords, logToFile } from "../../dist/daemon/log.js";
import { reach } from "../../dist/daemon/reach.js";
import { withSocketPath } from "../../dist/daemon/socket-path.js";
import { pollPauseMs } from "../../dist/core/backoff.js";
import { brokerPid, gated } from "../support/brokers.js";
import { failureOf } from "../support/databases.js";
import { root, start, startNode, until } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";

/** A home, and a program for it that runs `source`, with the home's folder in `folder`. */
function listener(source: string) {
  const runtimeDir = runtimeDirAt(join(scratchFolder(), "home"));
  const script = join(dirname(runtimeDir.folder), "program.cjs");
  writeFileSync(script, `const fs = require("fs"), folder = process.argv[2]; ${source}`);
  const dial = async () => {
    const socket = connect(join(runtimeDir.folder, "socket"));
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
    return socket;
  };
  return { runtimeDir, dial, program: { script, nodeFlags: [], args: [runtimeDir.folder] } };
}

/** Serves until its first client leaves. */
const listen = `require("net").createServer((client) => client.resume().on("close", () => process.exit())).listen(folder + "/socket");`;

test("many who find nobody at once start one process", async () => {
  const { runtimeDir, dial, program } = listener(`fs.appendFileSync(folder + "/starts", "x"); ${listen}`);
  await Promise.all(Array.from({ length: 100 }, () => reach(runtimeDir, dial, 30_000, program)));
  expect(readFileSync(join(runtimeDir.folder, "starts"), "utf8")).toBe("x");
  expect(existsSync(join(runtimeDir.folder, "starting"))).toBe(false);
});

test("the marker of a starter that died holds nobody up for good", async () => {
  const { runtimeDir, dial, program } = listener(listen);
  makeRuntimeDir(runtimeDir);
  mkdirSync(join(runtimeDir.folder, "starting"));
  utimesSync(join(runtimeDir.folder, "starting"), 1, 1);
  expect((await reach(runtimeDir, dial, 30_000, program)).readyState).toBe("open");
});

test("a program that crashes as it starts is reported, not started over and over", async () => {
  const { runtimeDir, dial, program } = listener(
    `fs.appendFileSync(folder + "/starts", "x"); process.kill(process.pid, "SIGUSR2");`,
  );
  expect((await failureOf(reach(runtimeDir, dial, 5000, program))).message).toContain("SIGUSR2");
  expect(readFileSync(join(runtimeDir.folder, "starts"), "utf8")).toBe("x");
});

test("those who wait for a start look less and less often, and not in step", () => {
  let looks = 0;
  for (let waitedMs = 0; waitedMs < 10_000; looks++) waitedMs += pollPauseMs(waitedMs);
  expect(looks).toBeLessThan(60);
  expect(new Set(Array.from({ length: 100 }, () => Math.round(pollPauseMs(1000)))).size).toBeGreaterThan(30);
});

test.runIf(process.platform === "linux")(
  "a full listen backlog is waited out, and starts no rival",
  async () => {
    const { runtimeDir, dial, program } = listener(`fs.writeFileSync(folder + "/rival", "")`);
    makeRuntimeDir(runtimeDir);
    const server = startNode(
      `import { createServer } from "node:net";
     createServer().listen({ path: process.argv[1], backlog: 1 }, () => process.kill(process.pid, "SIGSTOP"));`,
      [join(runtimeDir.folder, "socket")],
    );
    await until(async () =>
      (await start("ps", ["-o", "stat=", "-p", String(server.pid)]).output()).startsWith("T"),
    );
    const refusals: string[] = [];
    const counted = () => dial().catch((error) => Promise.reject((refusals.push(error.code), error)));
    const clients = Array.from({ length: 8 }, () => reach(runtimeDir, counted, 30_000, program));
    await until(() => refusals.length > 8);
    server.child.kill("SIGCONT");
    await Promise.all(clients);
    expect(new Set(refusals)).toEqual(new Set(["EAGAIN"]));
    expect(existsSync(join(runtimeDir.folder, "rival"))).toBe(false);
  },
);

test("a second broker gives way, and leaves the live socket alone", async () => {
  const { file } = await gated();
  const facts = async () => [await brokerPid(file), statSync(`${file}-gate/socket`).ino];
  const before = await facts();
  await start(process.execPath, [join(root, "dist/sqlite/broker/broker-main.js"), file]).output();
  expect(await facts()).toEqual(before);
});

test.runIf(process.platform === "linux")(
  "a broker has its own session, and none of the app's folder or Node settings",
  async () => {
    const file = scratchFile();
    const preload = join(dirname(file), "preload.cjs");
    writeFileSync(preload, `require("fs").appendFileSync(__filename + ".runs", "x")`);
    const env = { NODE_OPTIONS: `--require ${preload}`, NODE_EXTRA_CA_CERTS: "/dev/null" };
    await startNode(`import { open } from "fairgate"; await open(process.argv[1]);`, [file], {
      env,
    }).output();
    const pid = await brokerPid(file);
    expect(readFileSync(`${preload}.runs`, "utf8")).toBe("x");
    expect(readFileSync(`/proc/${pid}/environ`, "utf8")).not.toMatch(/(^|\0)NODE_/);
    expect(statSync(`/proc/${pid}/cwd`).ino).toBe(statSync("/").ino);
    expect(await start("ps", ["-o", "sid=", "-p", String(pid)]).output()).toBe(String(pid));
  },
);

test.for(["linux", "darwin"] as const)(
  "a socket in a deep folder is reached in %s's way, which leaves nothing behind",
  async (platform, context) => {
    if (platform === "linux" && process.platform !== "linux") context.skip();
    const folder = join(scratchFolder(), "x".repeat(200));
    mkdirSync(folder);
    const server = createServer((client: Socket) => client.end("hello"));
    onTestFinished(() => void server.close());
    const alias = withSocketPath(folder, "socket", (path) => (server.listen(path), path), platform);
    expect(existsSync(alias)).toBe(false);
    const [greeting] = await once(
      withSocketPath(folder, "socket", (path) => connect(path), platform),
      "data",
    );
    expect(String(greeting)).toBe("hello");
  },
);

test("the log is bounded, and keeps each message to one line", () => {
  const runtimeDir = runtimeDirAt(scratchFolder());
  const log = logToFile(runtimeDir);
  for (let count = 0; count < 2000; count++) log("x".repeat(5000));
  log("two\nlines");
  for (const name of ["log", "log.1"])
    expect(statSync(join(runtimeDir.folder, name)).size).toBeLessThan(2 ** 20 + 4096);
  expect(lastWords(runtimeDir, process.pid)).toMatch(/^two.+lines$/);
});
