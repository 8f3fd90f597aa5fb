import { posix } from "node:path";
import { Cmd, DockerfileParser, Entrypoint, PropertyInstruction } from "dockerfile-ast";
import { inShell, parseWords } from "../commands/words.js";
import { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { interpolate } from "../files/interpolate.js";
import { lastEdit } from "../files/settings.js";
import type { Context, Mount, Service } from "../model/model.js";
import { isStated, scalar, textOf, type Value } from "../model/value.js";

interface Stage {
  readonly base: string;
  readonly env: Map<string, Value>;
  readonly mounts: Mount[];
  workdir: string;
  entrypoint?: Value[];
  command?: Value[];
}

export function isDockerfile(path: string): boolean {
  return (
    /^(Dockerfile|Containerfile)([.-][\w.-]+)?$|\.dockerfile$/i.test(posix.basename(path)) &&
    !/\.(dockerignore|md)$/.test(path)
  );
}

/** A service with what its Dockerfile adds: a base image, variables, files and the command that nothing overrides. */
export function withImage(service: Service, path: string, buildFolder: string, { folder }: Context): Service {
  const source = folder.read(path);
  if (!(source instanceof Document))
    return folder.isFile(path) ? { ...service, command: service.command ?? [source] } : service;
  const given = new Map(service.buildArgs?.filter(([, value]) => isStated(value)));
  const args = new Map<string, Value>();
  const stages = new Map<string, Stage>();
  const copies: string[] = [];
  let stage: Stage | undefined;

  for (const instruction of DockerfileParser.parse(source.text).getInstructions()) {
    const at = (line: number) => [source.place(line + 1)];
    const from = at(instruction.getRange().start.line);
    const expand = (text: string, places = from) =>
      interpolate(scalar(text, places), (name) => stage?.env.get(name) ?? args.get(name) ?? scalar(""));
    const content = (instruction.getArgumentsContent() ?? "").replace(/[\\`][ \t]*\n([ \t]*(#.*)?\n)*/g, " ");
    const words = (textOf(expand(content)) ?? "").split(/[\s,"[\]]+/).filter(Boolean);
    const plain = words.filter((word) => !word.startsWith("--"));
    const keyword = instruction.getKeyword();

    if (keyword === "FROM") {
      if (stage && stage === stages.get(service.target?.toLowerCase() ?? "")) break;
      const [image = "", , name] = plain;
      const parent = stages.get(image.toLowerCase());
      stage = parent
        ? { ...parent, env: new Map(parent.env), mounts: [...parent.mounts] }
        : { base: image, env: new Map(), mounts: [], workdir: "/" };
      if (name) stages.set(name.toLowerCase(), stage);
    } else if (instruction instanceof PropertyInstruction && keyword !== "LABEL") {
      for (const property of instruction.getProperties()) {
        const [name, text] = [property.getName(), property.getValue()];
        const value = text === null ? undefined : expand(text, at(property.getRange().start.line));
        const chosen = keyword === "ARG" ? (given.get(name) ?? value) : value;
        if (chosen) (keyword === "ARG" ? args : stage?.env)?.set(name, chosen);
      }
    } else if (stage && (instruction instanceof Cmd || instruction instanceof Entrypoint)) {
      const lines = instruction.getJSONStrings().map((item) => item.getRange().start.line);
      const exec = parseWords(content)?.map((word, index) =>
        scalar(word, lines[index] === undefined ? from : at(lines[index])),
      );
      const argv = exec ?? inShell(scalar(content, from));
      if (keyword === "CMD") stage.command = argv;
      else stage.entrypoint = argv;
    } else if (stage && keyword === "WORKDIR") {
      stage.workdir = posix.resolve(stage.workdir, plain[0] ?? "");
    } else if (stage && /^(COPY|ADD)$/.test(keyword) && !words.some((word) => word.startsWith("--from"))) {
      const destination = plain.pop() ?? "";
      for (const item of plain) {
        const file = within(buildFolder, item.replace(/^\/|\/[^/]*\*[^/]*$/, "") || ".");
        const into = /(\/|^\.)$|\.d$/.test(destination) && !folder.isFolder(file);
        copies.push(file);
        const target = posix.resolve(stage.workdir, destination, into ? posix.basename(file) : "");
        stage.mounts.push({ source: file, target, copied: true });
      }
    } else if (stage && keyword === "RUN") {
      stage.mounts.push(...editedLimits(content, from));
    }
  }
  if (!stage) return service;
  const dotenv = /^(?:RUN\b.*\bcp|COPY) +([\w.][\w./-]*) +(?:\S*\/)?\.env(?![\w.])/m.exec(source.text)?.[1];
  return {
    ...service,
    baseImage: stage.base,
    copies,
    dotenv: dotenv && within(buildFolder, dotenv),
    env: service.env.withDefaults(stage.env),
    mounts: [...stage.mounts, ...(service.mounts ?? [])],
    workdir: service.workdir ?? stage.workdir,
    entrypoint: service.entrypoint ?? stage.entrypoint,
    // A new entrypoint drops the image's command.
    command: service.command ?? (service.entrypoint ? undefined : stage.command),
  };
}

/** The limits that images set in a RUN, each with a file that its server reads. */
const editable = [
  ["pm.max_children", /pm\\?\.max_children/, "/usr/local/etc/php-fpm.d/zzz-image.conf"],
  ["max_connections", /max_connections/, "/usr/share/postgresql/postgresql.conf.sample"],
] as const;

function editedLimits(script: string, from: string[]): Mount[] {
  return editable.flatMap(([name, pattern, target]) => {
    const edit = lastEdit(script, pattern);
    return edit ? { target, content: scalar(`${name} = ${edit.text}`, from) } : [];
  });
}
