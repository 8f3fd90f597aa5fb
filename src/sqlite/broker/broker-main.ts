/** The broker that a client starts. It has no terminal, so its last words go to its log. */
import { setFlagsFromString } from "node:v8";
import { messageOf } from "../../core/errors.js";
import { checkRuntimeDir, isMine } from "../../daemon/runtime-dir.js";
import { resetNiceness } from "../../daemon/inheritance.js";
import { logToFile } from "../../daemon/log.js";
import { gateOf } from "../file.js";
import { nativeOrNone } from "../native.js";
import { serve } from "./serve.js";

const [file = "", purpose] = process.argv.slice(2);

function fail(words: string): never {
  const runtimeDir = gateOf(file);
  if (isMine(runtimeDir) && checkRuntimeDir(runtimeDir)) logToFile(runtimeDir)(words);
  process.exit(1);
}

process.on("uncaughtException", (error) => fail(error.stack ?? error.message));
nativeOrNone()?.raiseLimits();
resetNiceness();
// On a large machine V8 lets garbage reach several times the live heap. As an argument, a flag that it has dropped would be fatal.
setFlagsFromString("--heap-growing-percent=20");
await serve(file, { foreground: false, forSql: purpose === "sql" }).catch((error: unknown) =>
  fail(messageOf(error instanceof Error ? (error.cause ?? error) : error)),
);
