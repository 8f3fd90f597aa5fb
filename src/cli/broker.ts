import type { Command } from "commander";
import { messageOf } from "../core/errors.js";
import { errorLine } from "./failure.js";

/** For clients in other languages, which cannot start a broker themselves. */
export function addBrokerCommand(program: Command): void {
  program
    .command("broker", { hidden: true })
    .description("Returns once a broker answers for the file, and starts one if there is none.")
    .argument("<file>", "the database file")
    .action(async (file: string) => {
      const { ensureBroker } = await import("../sqlite/control/ensure-broker.js");
      try {
        await ensureBroker(file);
      } catch (error) {
        process.stderr.write(errorLine(messageOf(error)));
        process.exitCode = 1;
      }
    });
}
