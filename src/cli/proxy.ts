import type { Command } from "commander";
import { reportFailure, wrongUse } from "./failure.js";
import { wholeNumber } from "./flags.js";

interface Flags {
  check?: true;
  port?: number;
  poolSize?: number;
}

export function addProxyCommand(program: Command): void {
  program
    .command("proxy")
    .summary("pool PostgreSQL connections for clients in any language")
    .description("Runs a connection pooler in the foreground, from a pgbouncer.ini or in front of one URL.")
    .argument("<config>", "a pgbouncer.ini, or the server's postgres:// URL")
    .option("--check", "validate the config, list what is ignored, and exit")
    .option("--port <n>", "with a URL: the port to listen on (default: 6432)", wholeNumber(1, 65_535))
    .option("--pool-size <n>", "with a URL: the most backends to open (default: 10)", wholeNumber(1, 262_143))
    .action(run);
}

async function run(target: string, { check, port, poolSize }: Flags): Promise<void> {
  const { isPostgresUrl } = await import("../postgres/url/url.js");
  const { readConfig } = await import("../postgres/proxy/config/config.js");
  const { configFromUrl } = await import("../postgres/proxy/config/from-url.js");
  const isUrl = isPostgresUrl(target);
  if (!isUrl && target.includes("://")) throw wrongUse("A URL here must start with postgres://.");
  if (!isUrl && (port ?? poolSize) !== undefined) {
    throw wrongUse("--port and --pool-size go with a URL. In a file, set listen_port and default_pool_size.");
  }
  const read = () => (isUrl ? configFromUrl(target, port ?? 6432, poolSize ?? 10) : readConfig(target));
  if (check) {
    const { warnings, databases, settings, asksServer } = read();
    const logins = asksServer
      ? "passwords checked by the server, on loopback only"
      : `auth_type ${settings.auth_type}`;
    const count = `${databases.size} database${databases.size === 1 ? "" : "s"}`;
    const verdict = `The config is valid: ${count}, ${settings.pool_mode} mode, port ${settings.listen_port}, ${logins}.`;
    process.stdout.write(`${[...warnings, verdict].join("\n")}\n`);
    return;
  }
  // A URL may hold a password, which `ps` would show for as long as the proxy runs.
  if (isUrl) process.title = `fairgate proxy --port ${port ?? 6432}`;
  const { serve } = await import("../postgres/proxy/serve.js");
  process.exit(await serve(read).then(() => 0, reportFailure));
}
