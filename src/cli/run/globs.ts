import { wrongUse } from "../failure.js";

/** Why a glob cannot mean what its author hoped, if it cannot. */
export function problemWith(glob: string): string | undefined {
  const bare = glob.replace(/\\./gs, "x").replace(/\[[!^]?\]?[^\]]*\]/g, "x");
  if (glob === "" || glob.includes("\n")) return "Give a glob, on one line.";
  if (/[[\\]/.test(bare)) return "It has a [ that is not closed, or ends in \\.";
  if (/\{.*,.*\}/.test(bare)) return "Braces are not expanded. Repeat the flag.";
  if (glob.endsWith("/")) return "It matches no file. Add a * at the end.";
  if (glob.startsWith("~")) return "~ is not expanded. Give the whole path.";
  return undefined;
}

/** Each of these variables has a glob on each line. */
export function checkGlobVariables(): void {
  for (const name of ["FAIRGATE_ONLY", "FAIRGATE_EXCEPT"]) {
    for (const glob of process.env[name]?.split("\n") ?? []) {
      const problem = glob && problemWith(glob);
      if (problem) throw wrongUse(`${name}: '${glob}' is invalid. ${problem}`);
    }
  }
}
