import { posix } from "node:path";
import { Environment } from "../model/environment.js";
import { count, figure, reasonOf } from "../model/figure.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { readJson } from "../files/json.js";
import { type Context, type Deployment, looseService, type Service } from "../model/model.js";
import type { Notes } from "../model/notes.js";
import { entriesOf, get, isStated, nothing, scalar, unknown, type Value } from "../model/value.js";
import { inShell } from "../commands/words.js";

/** Each process type's name and command. A line that cannot be read is a command that is unknown. */
export function procfileLines(source: Document, notes: Notes): [string, Value[]][] {
  return Array.from(source.text.matchAll(/^[^\S\n]*[^#\s].*$/gm), ({ 0: text, index }): [string, Value[]] => {
    const place = source.placeAt(index);
    const [, name, line] = /^[ \t]*([\w-]+)[ \t]*:[ \t]*(\S.*)$/.exec(text) ?? [];
    if (name && line) return [name, inShell(scalar(line, [place]))];
    const flaw = /[^\t -~]/.test(text) ? "has a character that is not ASCII" : "is not `name: command`";
    return [/([\w-]+)\s*:/.exec(text)?.[1] ?? place, [notes.problem(place, flaw)]];
  }).filter(([name]) => !/^(release|postdeploy)$/.test(name));
}

export function readProcfile(path: string, { folder, notes }: Context): Deployment {
  const source = folder.read(path);
  if (!(source instanceof Document)) return { name: path, services: [], unread: [reasonOf(source)] };
  const home = posix.dirname(path);
  const manifest = within(home, "app.json");
  const app = folder.isFile(manifest) ? readJson(folder.read(manifest), notes) : nothing;
  const variables = entriesOf(get(app, "env")).map(([name, entry]): [string, Value] => {
    const value = entry.kind === "table" ? get(entry, "value") : entry;
    return [name, isStated(value) ? value : unknown(`${name} has no value in app.json`, entry.from)];
  });
  variables.push(["DYNO", scalar("1", [source.place(1)])]);
  const isPython = ["requirements.txt", "pyproject.toml", "Pipfile"].some((name) =>
    folder.isFile(within(home, name)),
  );
  if (isPython && isStated(app))
    variables.unshift([
      "WEB_CONCURRENCY",
      unknown("Heroku sets WEB_CONCURRENCY from the dyno's size", app.from),
    ]);
  const env = app.kind === "unknown" ? new Environment().withHidden(app) : new Environment().with(variables);
  notes.assume(`${path}: config vars that are set on the platform are in no file, and were not seen.`);

  const services = procfileLines(source, notes).map(([name, command]): Service => {
    const from = command[0]?.from ?? [];
    const quantity = get(app, "formation", name, "quantity");
    if (!isStated(quantity))
      notes.assume(`${name} is counted as one dyno, since app.json gives no quantity.`);
    const instances =
      command[0]?.kind === "unknown"
        ? count(command[0], "its line")
        : count(quantity, "quantity", figure(1, from, "assumed"));
    // Preboot runs two sets of web dynos, and no file says whether it is on.
    return {
      ...looseService(name, from[0] ?? path, instances),
      drains: name === "web",
      env,
      folder: home,
      command,
    };
  });
  return { name: path, services, unread: [] };
}
