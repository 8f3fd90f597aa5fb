/** Reads the code blocks of a guide, and runs them as its reader would. */
import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { main } from "../cli/fairgate.js";
import { root, start } from "../support/processes.js";
import { scratchFolder } from "../support/scratch.js";

interface Step {
  language: string;
  code: string;
  /** The `text` block that follows it. */
  shown?: string;
}

function stepsIn(markdown: string) {
  const steps: Step[] = [];
  for (const [, language, code] of markdown.matchAll(/^```(\w*)\n(.*?)\n```$/gms)) {
    if (language === "text") steps.at(-1)!.shown = code;
    else steps.push({ language, code });
  }
  return steps;
}

/** In output that a guide shows, `…` stands for any text, a number for any number, and a path for any path. */
function patternOf(shown: string) {
  const parts = shown.split(/(…|(?<= )\/\S*\/|\d+ ms|\d+|\s+)/).map((part) => {
    if (part === "…") return "[^]*?";
    if (/^\/.*\/$/.test(part)) return "/\\S*/";
    if (/^\d+ ms$/.test(part)) return "[\\d.]+ m?s";
    if (/^\d+$/.test(part)) return "\\d+";
    return /^\s+$/.test(part) ? "\\s+" : part.replace(/\W/g, "\\$&");
  });
  return new RegExp(parts.join(""));
}

/** A project that has fairgate and the drivers installed. */
function project() {
  const folder = scratchFolder();
  const bin = join(folder, "node_modules/.bin");
  mkdirSync(bin, { recursive: true });
  writeFileSync(join(folder, "package.json"), "{}");
  writeFileSync(join(bin, "fairgate"), `#!/bin/sh\nexec "${process.execPath}" "${main}" "$@"\n`, {
    mode: 0o755,
  });
  symlinkSync(root, join(folder, "node_modules/fairgate"));
  for (const name of ["better-sqlite3", "pg"])
    symlinkSync(join(root, "node_modules", name), join(folder, "node_modules", name));
  // Before the folder is searched for brokers, since that search would follow the links.
  onTestFinished(() => rmSync(join(folder, "node_modules"), { recursive: true }));
  return { folder, PATH: [bin, dirname(process.execPath), process.env.PATH].join(delimiter) };
}

/** The test fails unless it takes every step, in order. `edit` fits the guide's text to this machine. */
export function follow(name: string, env: NodeJS.ProcessEnv = {}, edit = (text: string) => text) {
  const steps = stepsIn(edit(readFileSync(join(root, "docs/guides", `${name}.md`), "utf8")));
  const { folder, PATH } = project();
  const options = { cwd: folder, env: { ...env, PATH } };
  onTestFinished(({ task }) => {
    if (task.result?.state !== "fail") expect(steps, "steps that were not run").toEqual([]);
  });

  function take(containing: string) {
    const step = steps.shift();
    expect(step?.code).toContain(containing);
    return step!;
  }
  // bash replaces itself with a lone command, so that the end of the test ends that command.
  const shell = (code: string) => start("bash", ["-ec", code], options);
  const launch = ({ language, code }: Step) =>
    language === "js" ? start(process.execPath, ["--input-type=module", "-e", code], options) : shell(code);

  return {
    folder,
    /** Starts a command that is not in the guide. */
    shell,
    /** Starts the next step, which keeps running. */
    start: (containing: string) => launch(take(containing)),
    /** Runs the next step, checks its status and the output that the guide shows, and gives all that it printed. */
    async run(containing: string, status = 0) {
      const step = take(containing);
      const ended = await launch(step).ended;
      const output = ended.stdout + ended.stderr;
      expect(ended.status, output).toBe(status);
      if (step.shown) expect(output).toMatch(patternOf(step.shown));
      return output;
    },
  };
}
