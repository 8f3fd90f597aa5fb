import type { Command } from "commander";
import type { Broker } from "../sqlite/broker/broker.js";
import { wrongUse } from "./failure.js";
import { wholeNumber } from "./flags.js";

interface Flags {
  metricsPort?: number;
  metricsHost?: string;
}

export function addServeCommand(program: Command): void {
  program
    .command("serve")
    .summary("run a database's broker in the foreground")
    .description(
      "Runs the broker in the foreground, for a supervisor. SIGTERM or Ctrl-C drains the queue and ends it.",
    )
    .argument("<file>", "the database file")
    .option("--metrics-port <n>", "serve /metrics to Prometheus on this port", wholeNumber(0, 65_535))
    .option("--metrics-host <address>", "where to listen for that (default: 127.0.0.1)")
    .action(run);
}

async function run(file: string, { metricsPort, metricsHost }: Flags): Promise<void> {
  if (metricsHost !== undefined && metricsPort === undefined)
    throw wrongUse("--metrics-host needs --metrics-port.");
  // To Node, an empty host is every address.
  if (metricsHost === "") throw wrongUse("--metrics-host is empty. For every address, give 0.0.0.0 or ::.");
  const { serve } = await import("../sqlite/broker/serve.js");
  if (metricsPort === undefined) return serve(file, { foreground: true });

  const { logToStderr } = await import("../daemon/log.js");
  const { servePages } = await import("../daemon/http-pages.js");
  const { brokerPage } = await import("../metrics/broker.js");
  let serving: Broker | undefined;
  // First, so that a port that is taken does not cost a running broker its place.
  const where = () => ({ host: metricsHost ?? "127.0.0.1", port: metricsPort });
  const pages = await servePages(metricsPort, where, {
    "/metrics": () => serving && brokerPage(file, serving.status()),
  });
  try {
    await serve(file, {
      foreground: true,
      onServing: (broker) => {
        serving = broker;
        logToStderr(`metrics at ${pages.origin}/metrics`);
      },
    });
  } finally {
    pages.close();
  }
}
