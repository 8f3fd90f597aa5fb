import { posix } from "node:path";
import { runtimeOf } from "../deployments/images.js";
import type { Environment } from "../model/environment.js";
import { count, type Figure, figure } from "../model/figure.js";
import type { Document } from "../files/document.js";
import { within } from "../files/folder.js";
import { mountedFile } from "../files/mounts.js";
import type { Context, Service } from "../model/model.js";
import type { Project, Stack } from "../pools/project.js";
import { firstStated, type Place, unknown, type Unknown, type Value } from "../model/value.js";

/** Identical processes in one instance of a service. */
export interface Workers {
  readonly processes: Figure;
  /** The threads in each, for libraries that keep a connection for every thread. */
  readonly threads: Figure;
  readonly env: Environment;
  readonly argv: readonly Value[];
  /** Set where the command shows which language runs. */
  readonly stack?: Stack;
  /** The setting that gives the processes, with `N` for their number. */
  readonly setting?: string;
}

/** A command, from its program's name on, and where it runs. */
export interface Invocation {
  readonly argv: readonly Value[];
  readonly env: Environment;
  readonly service: Service;
  readonly project: Project;
  readonly context: Context;
}

export type Runner = (invocation: Invocation) => Workers[] | Promise<Workers[]>;

export function placesOfCommand({ argv, service }: Invocation): readonly Place[] {
  return argv[0]?.from.length ? argv[0].from.slice(0, 1) : [service.place];
}

export function workers(invocation: Invocation, rest: Partial<Workers> = {}): Workers[] {
  const { env, argv } = invocation;
  return [{ processes: figure(1, placesOfCommand(invocation)), threads: figure(1), env, argv, ...rest }];
}

/** A command that may be any number of processes. */
export function uncounted(invocation: Invocation, why: string, stack?: Stack, place?: Place): Workers[] {
  const processes = figure("unknown", place ? [place] : placesOfCommand(invocation), why);
  return workers(invocation, { stack, processes });
}

/** The first of a program's settings that is stated, or its default. An image with no source may hold its own. */
export function counted(invocation: Invocation, name: string, settings: Value[], usual = 1): Figure {
  const { project, service } = invocation;
  const isUnseen = project.files.length === 0 && !runtimeOf(service.baseImage ?? service.image);
  const note = isUnseen ? `its image may set ${name}` : usual === 1 ? undefined : `the default of ${name}`;
  const fallback = figure(isUnseen ? "unknown" : usual, placesOfCommand(invocation), note);
  return count(firstStated(...settings), name, fallback);
}

/** The project's file that a command means by `path`. */
export function fileNamed(path: string, { service, project, context }: Invocation): Document | Unknown {
  const { folder } = context;
  const mounted = mountedFile(service, path, folder);
  if (mounted) return mounted;
  // Without the image's layout, the longest tail of the path that the project has is the best evidence.
  const parts = path.split("/").filter((part) => part !== "" && part !== ".");
  const tails = parts.flatMap((_, index) =>
    [project.folder, service.folder ?? "."].map((base) => within(base, parts.slice(index).join("/"))),
  );
  const namesakes = () => project.files.filter((file) => posix.basename(file) === parts.at(-1));
  const found =
    tails.find((tail) => folder.isFile(tail)) ??
    (posix.isAbsolute(path) && namesakes().length === 1 ? namesakes()[0] : undefined);
  return found === undefined ? unknown(`${posix.basename(path)} is not in the folder`) : folder.read(found);
}
