#!/usr/bin/env node
// Each command has a file that exports `addXCommand(program)`. Shell scripts start this program once per
// statement, so a command imports what it needs inside its action, and no other command pays for it.
import { createRequire } from "node:module";
import { Command } from "commander";
import { codeOf } from "../core/errors.js";
import { addBenchCommand } from "./bench.js";
import { addBrokerCommand } from "./broker.js";
import { addDoctorCommand } from "./doctor.js";
import { addExtensionCommand } from "./extension.js";
import { errorLine, reportFailure } from "./failure.js";
import { addMoveCommand } from "./move.js";
import { addProxyCommand } from "./proxy.js";
import { addRunCommand } from "./run.js";
import { addPlanCommand } from "./plan.js";
import { addServeCommand } from "./serve.js";
import { addSqlCommand } from "./sql.js";
import { addStatusCommand } from "./status.js";
import { addStopCommand } from "./stop.js";
import { addTopCommand } from "./top.js";

const { version, description } = createRequire(import.meta.url)("../../package.json") as {
  version: string;
  description: string;
};

// A reader that has seen enough, like `head`, is no failure. The command still runs to its end and cleans up.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error) => {
    if (codeOf(error) === "EPIPE") return;
    process.exitCode = stream === process.stdout ? reportFailure(error) : 1;
  });
}

// Commands made with `program.command()` inherit these settings.
const program = new Command("fairgate")
  .description(description)
  .version(version)
  .enablePositionalOptions()
  .exitOverride()
  .configureOutput({
    outputError: (message, write) => {
      write(errorLine(message));
    },
  });

addBenchCommand(program);
addSqlCommand(program);
addRunCommand(program);
addExtensionCommand(program);
addProxyCommand(program);
addDoctorCommand(program);
addTopCommand(program);
addStatusCommand(program);
addStopCommand(program);
addServeCommand(program);
addPlanCommand(program);
addMoveCommand(program);
addBrokerCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = reportFailure(error);
}
