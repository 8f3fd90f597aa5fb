import { execFile } from "node:child_process";
import { join } from "node:path";
import { parse } from "pg-connection-string";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  mismatch,
  pairHosts,
  passesOf,
  roleFromRow,
  roleFromStatus,
  roleSql,
  splitUrl,
  targets,
} from "../../src/postgres/hosts.js";
import { type Postgres, postgresBin } from "../support/postgres.js";
import { startRelay } from "../support/relay.js";
import { demote, promote, setReadOnly, startPair, urlOf } from "../support/standby.js";
import { lacks } from "../support/tools.js";

function hostsOf(url: string) {
  const { hostList, portList } = splitUrl(url);
  return pairHosts(hostList, portList).map(({ host, port }) => `${host} ${port}`);
}

test.each([
  ["postgres://a/db", ["a 5432"]],
  ["postgres://", ["localhost 5432"]],
  ["postgres://u:p@w,d@a:1,b,[::1]:3/db", ["a 1", "b 5432", "::1 3"]],
  ["postgres://a,b/db?port=7", ["a 7", "b 7"]],
  ["postgres://x:9/db?host=a,b&port=1,2", ["a 1", "b 2"]],
  ["postgres://%2Frun%2Fpg:1,b:2", ["/run/pg 1", "b 2"]],
])("%s names its hosts as it does to libpq", (url, expected) => {
  expect(hostsOf(url)).toEqual(expected);
});

test("the rest of a URL is left for pg's parser", () => {
  const { rest, target } = splitUrl(
    "postgres://u:p%40@a:1,b:2/db?target_session_attrs=standby&options=-c%20x=1",
  );
  expect(target).toBe("standby");
  expect(parse(rest)).toMatchObject({ user: "u", password: "p@", database: "db", options: "-c x=1" });
});

test.each([
  ["postgres://a,b,c/db?port=1,2", "could not match 2 port numbers to 3 hosts"],
  ["postgres://u:secret/word@a/db", /^a port must be a number from 1 to 65535$/],
  ["postgres://a/db?target_session_attrs=master", "must be one of any, read-write"],
])("%s is refused", (url, message) => {
  expect(() => hostsOf(url)).toThrow(message);
});

describe.skipIf(lacks("PostgreSQL", postgresBin))("on real servers", () => {
  async function roleOf({ url }: Postgres) {
    const client = new pg.Client(url);
    const reported = new Map<string, string>();
    client.connection.on("parameterStatus", (it) => reported.set(it.parameterName, it.parameterValue));
    await client.connect();
    const { rows } = await client.query({ text: roleSql, rowMode: "array" }).finally(() => client.end());
    expect(roleFromStatus(reported)).toEqual(roleFromRow(rows[0]));
    return roleFromRow(rows[0]);
  }

  async function agreesWithLibpq(servers: Postgres[]) {
    const roles = await Promise.all(servers.map(roleOf));
    for (const target of targets) {
      const ours = passesOf(target).flatMap((pass) => servers.filter((_, at) => !mismatch(pass, roles[at])));
      const theirs = await new Promise<string>((resolve) =>
        execFile(
          join(postgresBin!, "psql"),
          [urlOf(servers, target), "-XAtc", "SHOW port"],
          (_, out, error) => resolve(out + error),
        ),
      );
      expect(theirs, target).toContain(ours.length > 0 ? `${ours[0].port}\n` : mismatch(target, roles[0]));
    }
  }

  test("each target picks the server that psql picks, through a failover", async () => {
    const { primary, standby, remove } = await startPair();
    onTestFinished(remove);
    await agreesWithLibpq([primary, standby]);
    await setReadOnly(primary, true);
    await agreesWithLibpq([primary, standby]);
    await primary.kill();
    await promote(standby);
    await agreesWithLibpq([standby]);
    await demote(primary, standby);
    await agreesWithLibpq([primary, standby]);

    const relay = await startRelay(standby);
    onTestFinished(relay.remove);
    const client = new pg.Client(relay.url);
    await client.connect();
    const held = relay.silenceAt("SELECT 7");
    const answer = client.query("SELECT 7 AS n");
    expect(await held).toMatchObject({ from: "client", type: "Q" });
    relay.speak({ open: true });
    expect((await answer).rows).toEqual([{ n: 7 }]);
    await client.end();
  });
});
