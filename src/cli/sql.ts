import { type Command, InvalidArgumentError, Option } from "commander";
import { errorLine, wrongUse } from "./failure.js";
import type { SqlOptions } from "./sql/execute.js";
import { asJson, asLines, asTable, type GridFormat } from "./sql/grid.js";
import type { ParamFormat } from "./sql/params.js";
import { print } from "./sql/print.js";

const dashHint = "Put -- before SQL or a parameter that starts with a dash.";

export function addSqlCommand(program: Command): void {
  const command = program
    .command("sql")
    .summary("run a statement through the queue, from a shell script")
    .argument("<file>", "the database file")
    .argument("<sql>", "one statement or a script; - reads it from standard input")
    .argument("[param...]", "values for ?, ?1 or $1")
    .addOption(new Option("--json", "print { rows, changes, lastInsertRowid }").conflicts(["header", "raw"]))
    .option("--header", "in a pipe, print the column names first")
    .option("--raw", "in a pipe, print text exactly, with no escapes for control characters")
    .option("--null <word>", "the word for NULL, in parameters and in the output")
    .option("--text", "bind every parameter as text, even one that looks like a number")
    .option(
      "--expect-changes <rows>",
      "fail, and store nothing, unless exactly this many rows change",
      wholeNumber,
    )
    .option("--acquire-timeout-ms <ms>", "how long to wait in the queue; 0 is no limit", wholeNumber, 60_000)
    .option("--statement-timeout-ms <ms>", "how long a write may run; 0 is no limit", wholeNumber)
    .addOption(
      new Option("--synchronous <level>", "the durability of the commit").choices(["full", "normal"]),
    )
    .option("--no-foreign-keys", "do not enforce foreign keys")
    .option("--no-fallback", "fail if no broker can be had, in place of writing directly")
    .addHelpText("after", `\n${dashHint}`)
    .configureOutput({
      outputError: (message, write) => {
        write(
          errorLine(message.startsWith("error: unknown option") ? `${message.trim()}. ${dashHint}` : message),
        );
      },
    })
    .exitOverride((error) => {
      // A parameter that happens to be `-h` ran nothing, so a script must not take it for success.
      if (command.args.length > 2) error.exitCode = 2;
      throw error;
    })
    .action(run);
}

async function run(
  file: string,
  source: string,
  words: string[],
  options: SqlOptions & ParamFormat & GridFormat & { json?: true },
): Promise<void> {
  const { execute } = await import("./sql/execute.js");
  const { refuseDamaged, toValue } = await import("./sql/params.js");
  refuseDamaged([file, source, ...words]);
  const sql = source === "-" ? await (await import("./sql/stdin.js")).readStdin() : source;
  const params = words.map((word) => toValue(word, options));
  const result = await execute(file, sql, params, options).catch((error: unknown) => {
    // The library's word for SQL or parameters that make no sense.
    throw error instanceof TypeError ? wrongUse(error.message) : error;
  });
  const { columns, changes, lastInsertRowid } = result;
  const { stdout } = process;

  if (options.json) await print(asJson(result, { changes, lastInsertRowid }));
  else if (!stdout.isTTY) await print(asLines(result, options));
  else if (columns.length > 0) await print(await asTable(result, options.null));
  else if (changes !== undefined) stdout.write(`${changes} ${changes === 1 ? "row" : "rows"} changed\n`);
}

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text))
    throw new InvalidArgumentError("It must be a whole number from 0 to 999999999.");
  return Number(text);
}
