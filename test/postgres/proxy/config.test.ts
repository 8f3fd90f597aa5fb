import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseAuthFile } from "../../../src/postgres/proxy/config/auth-file.js";
import { parseConfig, readConfig } from "../../../src/postgres/proxy/config/config.js";
import { hbaCheck, parseHba } from "../../../src/postgres/proxy/config/hba.js";
import { mayBe, parseIdent } from "../../../src/postgres/proxy/config/ident.js";
import { ignoredKeys, refusedKeys, settingNames } from "../../../src/postgres/proxy/config/settings.js";
import { ConfigError } from "../../../src/postgres/proxy/config/source.js";
import { scratchFolder } from "../../support/scratch.js";

const sample = (name: string) => readFileSync(new URL(`configs/${name}`, import.meta.url), "utf8");
const many = sample("many-databases.ini").replace("auth_file = userlist.txt", "auth_user = lookup");

test("quotes, empty values, octal modes, lists, [users] and the * database are read as PgBouncer reads them", () => {
  const { databases, users, settings } = parseConfig(many, "many.ini");
  expect(Object.fromEntries(databases)).toMatchObject({
    postgres: {},
    orders: { pool_size: 25, reserve_pool_size: 5 },
    reports: { dbname: "year end", password: "it's; #not-a-comment", connect_query: "SET work_mem = '48MB'" },
    "*": { host: "127.0.0.1", port: 5432 },
  });
  expect([...users]).toEqual([["reporting", { pool_mode: "session", max_user_connections: 4 }]]);
  expect(settings).toMatchObject({
    unix_socket_mode: 0o770,
    stats_users: ["ops", "exporter"],
    server_reset_query: "DISCARD ALL;",
  });
  expect(parseConfig("", "empty.ini").settings.pool_mode).toBe("session");
});

test("an included file stands in its place, a later line wins, and a fault names the file that has it", () => {
  const included = join(scratchFolder(), "user.conf");
  const text = `[pgbouncer]\n%include ${included}\n[pgbouncer]\nlisten_port = 5432`;
  writeFileSync(included, sample("operator-user.conf"));
  expect(parseConfig(text, "main.ini").settings).toMatchObject({ listen_port: 5432, default_pool_size: 30 });
  writeFileSync(included, "\nlisten_port");
  expect(() => parseConfig(text, "main.ini")).toThrow(`${included}:2: expected "key = value"`);
  writeFileSync(included, `%include ${included}`);
  expect(() => parseConfig(text, "main.ini")).toThrow("include itself");
});

test.each([
  ["CRLF", Buffer.from(many.replaceAll("\n", "\r\n"))],
  ["a byte-order mark", Buffer.from(`\ufeff${many}`)],
  ["UTF-16", Buffer.from(`\ufeff${many}`, "utf16le")],
  [
    "tabs and trailing spaces",
    Buffer.from(
      many
        .replace(/^(\w+) += /gm, "\t$1\t=\t")
        .replaceAll("\n", "  \n")
        .trimEnd(),
    ),
  ],
])("a file with %s gives the same config", (_, bytes) => {
  const file = join(scratchFolder(), "pgbouncer.ini");
  writeFileSync(file, bytes);
  expect(readConfig(file)).toMatchObject({
    ...parseConfig(many, file),
    serverSecurity: { mode: "prefer" },
  });
});

test.each([
  ["[pgbouncer]\nlisten_port = 6432 ; usual", "a comment must have a line of its own"],
  ["[pgbouncer]\nquery_timeout = 30s", "query_timeout must be a number of seconds"],
  ["[pgbouncer]\nunix_socket_mode = 770", "an octal mode with a leading 0"],
  ["[pgbouncer]\ndefault_poolsize = 1", "there is no key default_poolsize"],
  ["[pgbouncer]\nLISTEN_PORT = 1", "keys are in lower case"],
  ['[databases]\na = "password=hunter2"', "with no quotes around them"],
  ["[pgbouncer]\nauth_type = pam", "auth_type must be one of"],
  ["[pgbouncer]\nauth_ldap_options = ldapurl=x", "could weaken security"],
  ["[pgbouncer]\nauth_type = cert", "needs client_tls_sslmode"],
  ["[pgbouncer]\nauth_dbname = pgbouncer", "reserved"],
  ["[pgbouncer]\nserver_tls_negotiation = direct", "needs server_tls_sslmode = require"],
  ["[pgbouncer]\nserver_require_auth = md5,!none", "server_require_auth must be"],
  ["[pgbouncer]\nserver_tls13_ciphers = TLS_NONE", "TLS_NONE is not a cipher"],
  ["[pgbouncer]\nserver_tls_protocols = !all", "leaves no version"],
  ["[pgbouncer]\nauth_file = /no/such/file", "cannot read /no/such/file"],
  ["[pgbouncer]\nclient_tls_sslmode = require", "needs both client_tls_cert_file and client_tls_key_file"],
  ["\n[database]\na = host=b", "there is no section [database]"],
  ["[databases]\na = host=a,b,c port=1,2", "could not match 2 port numbers to 3 hosts"],
  ["[databases]\na = host=a,b target_session_attrs=master", "target_session_attrs must be one of"],
  ["[databases]\na = password='hunter2", "a quote is not closed"],
  ["[databases]\na = password=a hunter2=b", "what follows the password is not a key"],
  ["[databases]\na = postgres://u:hunter2@h/d", "not a URL"],
  ["[databases]\na = host=b\n[pgbouncer]\nauth_type = any", "needs user="],
])("%j is refused with its file, line and cause, and without its password", (text, cause) => {
  const read = () => parseConfig(text, "my.ini");
  expect(read).toThrow(/^my\.ini:2: (?!.*hunter2)/);
  expect(read).toThrow(cause);
});

test("a tuning key that does not apply gets one warning", () => {
  const { warnings } = parseConfig("[databases]\na =\n[pgbouncer]\npkt_buf = 1\npkt_buf = 2", "my.ini");
  expect(warnings).toEqual(["my.ini:5: pkt_buf is ignored: Node sizes the buffers"]);
});

test("a comment after a list is warned of, since its words are taken for names", () => {
  const text =
    "[databases]\na =\n[pgbouncer]\nadmin_users = ops ; not ann\nserver_reset_query = RESET ALL ; END";
  expect(parseConfig(text, "my.ini").warnings).toEqual([
    "my.ini:4: what looks like a comment is part of the value of admin_users",
  ]);
});

test("-1 on a line of [databases] or [users] leaves the key unset", () => {
  const text = "[databases]\na = pool_size=-1 query_wait_timeout=3\n[users]\nb = query_wait_timeout=-1";
  const { databases, users } = parseConfig(text, "my.ini");
  expect([databases.get("a"), users.get("b")]).toEqual([{ query_wait_timeout: 3 }, {}]);
});

test("a 0 on a line is warned of where PgBouncer would use the value of [pgbouncer]", () => {
  const lines =
    "[databases]\na = max_db_connections=0 pool_size=0\n[users]\nb = query_timeout=0 max_user_connections=0";
  const { warnings } = parseConfig(
    `${lines}\n[pgbouncer]\nmax_db_connections = 9\nquery_timeout = 5`,
    "my.ini",
  );
  expect(warnings).toEqual([
    expect.stringContaining("my.ini:2: max_db_connections=0 holds here, but PgBouncer would use the 9"),
    expect.stringContaining("my.ini:4: query_timeout=0 holds here, but PgBouncer would use the 5"),
  ]);
});

test("HBA rules match by type, name and network, and one that is not understood is refused", () => {
  const rules = parseHba(
    'hostnossl "all" all all trust\nhost sameuser a,"b c" 10.1.0.0/16 md5\nhost all all ::1/128 password',
    "hba",
  );
  const method = (address: string, database: string, user: string, hasTls = false) =>
    hbaCheck(rules, { address, database, user, hasTls }).method;
  expect([
    method("1.2.3.4", "all", "x"),
    method("1.2.3.4", "all", "x", true),
    method("::1", "d", "x"),
  ]).toEqual(["trust", "reject", "password"]);
  expect([
    method("10.1.2.3", "b c", "b c"),
    method("10.2.2.3", "a", "a"),
    method("10.1.2.3", "d", "a"),
  ]).toEqual(["md5", "reject", "reject"]);
  for (const rule of [
    "local all all peer map=missing",
    "host all all all ldap ldapserver=x",
    "host all all all pam",
    "host all all all gss",
    "host all all ::/129 md5",
    "host all +staff all md5",
    "host all all db.example md5",
    "hostssl all all all md5 clientcert=1",
  ]) {
    expect(() => parseHba(`\n${rule}`, "hba")).toThrow(/^hba:2: /);
  }
});

test("HBA rules take quotes in names, any mask, nested files and the keyword replication", () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, "outer"), "ann, @inner # staff\n");
  writeFileSync(join(folder, "inner"), "bob\nreplication\n");
  const text = [
    'host "q""q" all all password',
    "host replication @outer 10.0.0.1 255.0.0.255 cert",
    "host all all ::ffff:0:0 ffff:ffff:ffff:ffff:ffff:ffff:: peer",
    "host all all 10.0.0.9/8 md5",
  ].join("\n");
  const warnings: string[] = [];
  const rules = parseHba(text, join(folder, "hba"), new Map(), warnings);
  const method = (address: string, user: string, replication?: "physical" | "logical", database = "d") =>
    hbaCheck(rules, { address, database, user, replication, hasTls: false }).method;
  expect(method("::2", "x", undefined, 'q"q')).toBe("password");
  expect(["ann", "bob", "replication", "eve"].map((user) => method("10.7.7.1", user, "physical"))).toEqual([
    "cert",
    "cert",
    "cert",
    "reject",
  ]);
  expect([method("10.7.7.2", "ann", "physical"), method("10.7.7.1", "ann", "logical")]).toEqual([
    "reject",
    "md5",
  ]);
  expect([method("::ffff:1.2.3.4", "x"), method("fe80::1%eth0", "x")]).toEqual(["peer", "reject"]);
  expect(warnings).toEqual([expect.stringMatching(/hba:4: 10.0.0.9\/8 has bits beyond its mask/)]);
  writeFileSync(join(folder, "inner"), "@outer");
  expect(() => parseHba(text, join(folder, "hba"))).toThrow("include itself");
});

test("an ident map gives a name to a system user, and a pattern is refused", () => {
  const map = parseIdent('m root all # why\nm "a b" "all"\nother c d', "ident").get("m");
  const pairs = [
    ["root", "x"],
    ["a b", "all"],
    ["a b", "x"],
    ["c", "d"],
    ["c", "c"],
  ] as const;
  expect(pairs.map(([identity, user]) => mayBe(map, identity, user))).toEqual([
    true,
    true,
    false,
    false,
    false,
  ]);
  for (const line of ["m /^(.*)$ \\1", "m a +staff", "m a", "m a b,c"])
    expect(() => parseIdent(`\n${line}`, "ident")).toThrow(/^ident:2: /);
});

test("random bytes and damaged files give a config or a fault with a line, and nothing else", () => {
  const noise = fc.oneof(
    fc.uint8Array().map((bytes) => Buffer.from(bytes).toString()),
    fc.constantFrom(..."[]='\"\n;#% ,/@"),
  );
  const readers = [
    [parseConfig, many.replace("[pgbouncer]", "[pgbouncer]\nserver_tls_sslmode = disable")],
    [parseAuthFile, sample("userlist.txt")],
    [parseIdent, 'm root all\nm "a b" c'],
    [parseHba, 'host all a,"b" 10.0.0.0 255.0.0.0 md5\nlocal all all trust'],
  ] as const;
  const property = fc.property(
    fc.constantFrom(...readers),
    fc.nat(),
    fc.nat(),
    noise,
    ([read, text], start, length, noise) => {
      const at = start % text.length;
      try {
        read(text.slice(0, at) + noise + text.slice(at + (length % 20) ** 2), "file");
      } catch (error) {
        expect(error).toBeInstanceOf(ConfigError);
        expect((error as Error).message).toMatch(/^file:\d+: \P{Cc}+$/u);
      }
    },
  );
  fc.assert(property, { seed: 6, numRuns: 1500 });
});

test("the manual names every key", () => {
  const manual = readFileSync(new URL("../../../docs/pgbouncer.md", import.meta.url), "utf8");
  expect(
    [...settingNames, ...ignoredKeys.keys(), ...refusedKeys].filter((key) => !manual.includes(`\`${key}\``)),
  ).toEqual([]);
});
