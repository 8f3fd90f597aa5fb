// No container engine is used. The command line, the user, the probes and the signal are read from the example's files.
import { spawnSync } from "node:child_process";
import { chmodSync, cpSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { configFromUrl } from "../../dist/postgres/proxy/config/from-url.js";
import { connected } from "../postgres/proxy/harness.js";
import { type Postgres, postgresBin, startPostgres } from "../support/postgres.js";
import { isRoot } from "../support/privileges.js";
import { root, start, until } from "../support/processes.js";
import { scratchFile, scratchFolder } from "../support/scratch.js";
import { freePort } from "../support/servers.js";
import { lacks } from "../support/tools.js";

const read = (name: string) => readFileSync(join(root, "examples/container", name), "utf8");
const instruction = (name: string) => new RegExp(`^${name} (.*)`, "m").exec(read("Dockerfile"))![1]!;
const entrypoint: string[] = JSON.parse(instruction("ENTRYPOINT"));
const pod = parseAllDocuments(read("kubernetes.yaml"))[0]!.toJS().spec.template.spec;
const [container] = pod.containers;
const timeoutIn = (args: string[]) => Number(/.*shutdown_timeout=(\d+)/.exec(args.join())![1]);

test("the drain ends within Docker's grace period, and within the pod's", () => {
  expect(timeoutIn(entrypoint) + 2).toBeLessThanOrEqual(10);
  const sleep = Number(container.lifecycle.preStop.exec.command[1]);
  expect(sleep + timeoutIn(container.args) + 2).toBeLessThanOrEqual(pod.terminationGracePeriodSeconds);
});

test("the image's build is given each folder of the project that the build's scripts read", () => {
  const copied = [...read("Dockerfile").matchAll(/^COPY (?!--from)(.*) \S+$/gm)].flatMap(([, from]) =>
    from!.split(" "),
  );
  const scripts = ["bundle.js", "build-native.js"].map((name) =>
    readFileSync(join(root, "scripts", name), "utf8"),
  );
  const named = [...scripts.join().matchAll(/join\(root, "([^"]+)"/g)].map(([, path]) => path!);
  const written = ["dist", "node_modules", "python"];
  expect(named).toContain("src");
  expect(named.filter((path) => ![...copied, ...written].includes(path))).toEqual([]);
});

test.each([
  ["postgres://app@db/appdb", { listen: "*" }, "needs the password of the URL's user"],
  ["postgres://app@db/appdb", { set: [["listen_addr", "10.0.0.1"]] }, "needs the password of the URL's user"],
  ["postgres://app@db/appdb", { passwordFile: "/no/such" }, "cannot read /no/such"],
  ["postgres://app@db/appdb", { passwordFile: "/dev/null" }, "/dev/null must hold a password, on one line"],
  ["postgres://db/appdb", { set: [["pool_mod", "session"]] }, "--set has a fault: there is no key pool_mod"],
  ["postgres://db/appdb", { set: [["pool_mode", "x"]] }, "--set has a fault: pool_mode must be one of"],
  ["postgres://db/appdb", { set: [["logfile", "x\nauth_type=any"]] }, "--set has a fault: logfile"],
  [
    "postgres://db/appdb?sslmode=require",
    { set: [["server_tls_sslmode", "disable"]] },
    "the URL has sslmode",
  ],
])("%s with %j is refused", (url, flags, message) => {
  expect(() => configFromUrl(url, 6432, 10, flags as any)).toThrow(message);
});

test.each(["p w\n", "p w\r\n", "\uFEFFp w"])("a password file may be %j", (text) => {
  const passwordFile = scratchFile("password");
  writeFileSync(passwordFile, text);
  const { secrets } = configFromUrl("postgres://app:old@db/appdb", 6432, 10, { passwordFile });
  expect([...secrets]).toEqual([["app", "p w"]]);
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("the container's command", () => {
  let server: Postgres;
  beforeAll(async () => void (server = await startPostgres()));
  afterAll(() => server?.remove());

  /** Runs in a folder that has what the image has. Only the ports differ. */
  async function run(args: string[], uid: number, env: object = {}) {
    const cwd = scratchFolder();
    const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
    const modules = Object.keys(dependencies).map((name) => `node_modules/${name}`);
    for (const path of ["package.json", "dist", "native/build", ...modules])
      cpSync(realpathSync(join(root, path)), join(cwd, path), { recursive: true });
    spawnSync("chmod", ["-R", "a+rX", cwd]);
    const [port, metricsPort] = [await freePort(), await freePort()];
    const all = [...entrypoint.slice(1), ...args, `--port=${port}`, `--metrics-port=${metricsPort}`];
    const user = isRoot ? { uid, gid: uid } : {};
    const proxy = start(process.execPath, all, { cwd, ...user, env: { HOME: "/", ...env } });
    if (isRoot) onTestFinished(() => rmSync(`/tmp/fairgate-${uid}`, { recursive: true, force: true }));
    // Not the address that a proxy takes by default.
    const probe = ({ httpGet }: any, host = "127.0.0.2") =>
      fetch(`http://${host}:${metricsPort}${httpGet.path}`).then(
        ({ status }) => status,
        () => undefined,
      );
    await Promise.race([proxy.output(), until(async () => (await probe(container.readinessProbe)) === 200)]);
    const connect = (login = "app:app-secret") => connected(`postgres://${login}@127.0.0.2:${port}/appdb`);
    return { ...proxy, probe, connect };
  }

  test("in Docker, takes its server and password from the environment", async () => {
    const env = { PGHOST: "127.0.0.1", PGPORT: server.port, PGUSER: "app", PGPASSWORD: "app-secret" };
    const proxy = await run(JSON.parse(instruction("CMD")), parseInt(instruction("USER")), env);
    // A pod may have only an IPv6 address.
    if (
      Object.values(networkInterfaces())
        .flat()
        .some((each) => each?.address === "::1")
    )
      expect(await proxy.probe(container.readinessProbe, "[::1]")).toBe(200);
    await expect(proxy.connect("app:wrong")).rejects.toMatchObject({ code: "28P01" });
    await expect(proxy.connect("postgres:admin-secret")).rejects.toMatchObject({ code: "28P01" });
    const client = await proxy.connect();
    expect(await client.value("SELECT current_user")).toBe("app");
    await client.end();
    proxy.child.kill("SIGTERM");
    expect(await proxy.ended).toMatchObject({ status: 0, stderr: expect.not.stringContaining("app-secret") });
  });

  test("in Kubernetes, drains in stages, and ends by its timeout though a transaction never does", async () => {
    const password = scratchFile("password");
    writeFileSync(password, "app-secret\n");
    chmodSync(join(password, ".."), 0o755);
    const args = container.args.map((arg: string) =>
      arg.replace("postgres:5432", `127.0.0.1:${server.port}`).replace("/secrets/password", password),
    );
    const proxy = await run([...args, "--set=shutdown_timeout=5"], pod.securityContext.runAsUser);
    const [idle, brief, endless] = [await proxy.connect(), await proxy.connect(), await proxy.connect()];
    for (const client of [brief, endless]) await client.query("BEGIN");
    const sleep = endless.query("SELECT pg_sleep(600)").catch((error) => error);
    proxy.child.kill("SIGTERM");
    await until(async () => (await proxy.probe(container.readinessProbe)) === 503);
    expect(await proxy.probe(container.livenessProbe)).toBe(200);
    expect(await idle.lost).toMatchObject({ code: "57P01" });
    expect((await brief.query("COMMIT")).command).toBe("COMMIT");
    expect([(await sleep).code, (await proxy.ended).status]).toEqual(["57P01", 0]);
    await until(
      async () => (await server.admin("SELECT FROM pg_stat_activity WHERE usename = 'app'")).length === 0,
    );
  });
});
