import type { Command } from "commander";
import { toJson } from "./json.js";
import { isProxyTarget, nameOf, targetHelp } from "./target.js";

export function addStopCommand(program: Command): void {
  program
    .command("stop")
    .summary("let a broker or a proxy finish its queue, and end it")
    .argument("<target>", targetHelp)
    .option("--json", "print one JSON document")
    .action(async (target: string, options: { json?: true }) => {
      const [kind, stopped] = isProxyTarget(target)
        ? ["proxy", await (await import("../postgres/proxy/control/control.js")).stopProxy(target)]
        : ["broker", await (await import("../sqlite/control/broker-control.js")).stopBroker(target)];
      const sentence = `${stopped ? `Stopped the ${kind}` : `No ${kind} is running`} for ${nameOf(target)}.`;
      process.stdout.write(`${options.json ? toJson({ stopped }) : sentence}\n`);
    });
}
