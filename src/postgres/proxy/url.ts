import { parse } from "pg-connection-string";
import { FairgateError } from "../../core/errors.js";
import { pairHosts, splitUrl } from "../hosts.js";

export function isPostgresUrl(target: string): boolean {
  return /^postgres(ql)?:\/\//i.test(target);
}

/** What a URL leaves out is undefined, but for the hosts. `host` and `port` are the first of those. */
export function readUrl(url: string) {
  const invalid = (why: string) =>
    new FairgateError(
      "FAIRGATE_CONFIG",
      `The URL is not valid${why}. Write postgres://USER@HOST:PORT/DATABASE.`,
    );
  try {
    const { hostList, portList, target, rest } = splitUrl(url);
    const hosts = pairHosts(hostList, portList);
    const { host = "localhost", port = 5432 } = hosts[0] ?? {};
    const [base = "", search = ""] = rest.split(/\?(.*)/s);
    const query = new URLSearchParams(search);
    // The parser would read the files that the TLS parameters name, and warn of what pg makes of sslmode.
    const plain = new URLSearchParams([...query].filter(([name]) => !name.startsWith("ssl")));
    const { database, user, password } = parse(`${base}?${plain.toString()}`);
    return {
      hosts,
      target,
      host,
      port,
      database: database || undefined,
      user: user || undefined,
      password: password || undefined,
      query,
    };
  } catch (error) {
    // No other cause is given, since it would hold the password.
    throw invalid(error instanceof FairgateError ? `: ${error.message}` : "");
  }
}
