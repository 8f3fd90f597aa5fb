import type { Command } from "commander";

export function addExtensionCommand(program: Command): void {
  program
    .command("extension")
    .summary("print the path of the SQLite extension")
    .description(
      "Prints the path of the loadable extension. A connection that loads it, in any language, takes turns to write.",
    )
    .action(async () => {
      const { libraryPath } = await import("../sqlite/native.js");
      process.stdout.write(`${libraryPath()}\n`);
    });
}
