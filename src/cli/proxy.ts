import { type Command, InvalidArgumentError, Option } from "commander";
import type { UrlFlags } from "../postgres/proxy/config/from-url.js";
import type { ServeOptions } from "../postgres/proxy/process/serve.js";
import { reportFailure, wrongUse } from "./failure.js";
import { wholeNumber } from "./flags.js";

interface Flags extends UrlFlags, ServeOptions {
  check?: true;
  port?: number;
  poolSize?: number;
  version?: true;
  verbose?: true;
  daemon?: true;
  reboot?: true;
}

export function addProxyCommand(program: Command): void {
  const portNumber = wholeNumber(1, 65_535);
  program
    .command("proxy")
    .summary("pool PostgreSQL connections for clients in any language")
    .description("Runs a connection pooler in the foreground, from a pgbouncer.ini or in front of one URL.")
    .usage("[options] <config>")
    .argument("[config]", "a pgbouncer.ini, or the server's postgres:// URL")
    .option("--check", "validate the config, list what is ignored, and exit")
    .option("--port <n>", "with a URL: the port to listen on (default: 6432)", portNumber)
    .option("--pool-size <n>", "with a URL: the most backends to open (default: 10)", wholeNumber(1, 262_143))
    .option("--listen <address>", "with a URL: the addresses to listen on, or * (default: loopback)")
    .option("--metrics-port <n>", "with a URL: serve /metrics and /ready on this port", portNumber)
    .option("--password-file <file>", "with a URL: the password of its user, in place of PGPASSWORD")
    .option("--set <key=value>", "with a URL: any key of [pgbouncer]; repeat it for more", addSetting)
    .option("-q, --quiet", "write the log only to logfile")
    .option("-u, --user <name>", "run as this user of the system")
    .option("-V, --version", "print what SHOW VERSION gives, and exit")
    // PgBouncer's other flags, which `run` answers by name.
    .addOption(new Option("-d, --daemon").hideHelp())
    .addOption(new Option("-R, --reboot").hideHelp())
    .addOption(new Option("-v, --verbose").hideHelp())
    .action(run);
}

function addSetting(text: string, earlier: UrlFlags["set"] = []): UrlFlags["set"] {
  const [, key, value = ""] = /^\s*(\w+)\s*=(.*)$/s.exec(text) ?? [];
  if (key === undefined) throw new InvalidArgumentError("Give KEY=VALUE, such as pool_mode=session.");
  return [...earlier, [key, value]];
}

async function run(target: string | undefined, flags: Flags): Promise<void> {
  const { check, port, poolSize, listen, metricsPort, passwordFile, set } = flags;
  if (flags.version) {
    const { versionText } = await import("../postgres/proxy/console/show.js");
    process.stdout.write(`${versionText()}\n`);
    return;
  }
  if (target === undefined) throw wrongUse("missing required argument 'config'");
  if (flags.daemon) throw wrongUse("--daemon is not supported: run the proxy under a service manager.");
  if (flags.reboot)
    throw wrongUse("--reboot is not supported: set so_reuseport, and start a successor beside this proxy.");
  if (flags.verbose) process.stderr.write("fairgate: --verbose is ignored: the log has one level.\n");
  const { isPostgresUrl } = await import("../postgres/url/url.js");
  const { readConfig } = await import("../postgres/proxy/config/config.js");
  const { configFromUrl } = await import("../postgres/proxy/config/from-url.js");
  const isUrl = isPostgresUrl(target);
  if (!isUrl && target.includes("://")) throw wrongUse("A URL here must start with postgres://.");
  if (!isUrl && (port ?? poolSize) !== undefined) {
    throw wrongUse("--port and --pool-size go with a URL. In a file, set listen_port and default_pool_size.");
  }
  if (!isUrl && (listen ?? metricsPort ?? passwordFile ?? set) !== undefined) {
    throw wrongUse(
      "--listen, --metrics-port, --password-file and --set go with a URL. In a file, set the keys.",
    );
  }
  const read = () =>
    isUrl ? configFromUrl(target, port ?? 6432, poolSize ?? 10, flags) : readConfig(target);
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
  const { serve } = await import("../postgres/proxy/process/serve.js");
  process.exit(await serve(read, flags).then(() => 0, reportFailure));
}
