import { Environment } from "./environment.js";
import type { Figure } from "./figure.js";
import type { Folder } from "../files/folder.js";
import type { Notes } from "./notes.js";
import type { Place, Value } from "./value.js";

export type Engine = "postgres" | "mysql" | "mongodb";
export type Kind = Engine | "pgbouncer" | "fairgate-proxy";

/** What every reader works with. */
export interface Context {
  readonly folder: Folder;
  readonly notes: Notes;
  /** The cores of an application's machine. */
  readonly cores: Value;
  /** Files that turned out to run inside a container, and so are no deployment of their own. */
  readonly nested: Set<string>;
}

/** One way to run the project. Two of them are alternatives, and are never added up. */
export interface Deployment {
  readonly name: string;
  readonly services: readonly Service[];
  /** Files that belong to it and could not be read. They may hold any number of clients. */
  readonly unread: readonly Figure[];
}

/** A container, dyno, function or PM2 app. It may turn out to be a client, a server or neither. */
export interface Service {
  readonly name: string;
  readonly place: Place;
  readonly platform: "container" | "host" | "serverless";
  readonly instances: Figure;
  /** The instances that a rollout adds to so many. Without it, old ones stop first. */
  readonly surge?: (instances: Figure) => Figure;
  /** Whether every old instance can still be closing when all the new ones are up. */
  readonly drains: boolean;
  /** As fairgate.plan.yaml states them. A pooler's are its pairs of user and database. */
  readonly processes?: Figure;
  /** It runs to an end, so it is no server. */
  readonly isJob?: boolean;
  readonly env: Environment;
  /** Where its source is, if its own definition says. */
  readonly folder?: string;
  readonly image?: string;
  readonly dockerfile?: string;
  /** The Dockerfile's stage, and its arguments. */
  readonly target?: string;
  readonly buildArgs?: readonly [string, Value][];
  /** The images that its Dockerfile builds on. */
  readonly baseImage?: string;
  /** What any stage of its Dockerfile copies from the project. */
  readonly copies?: readonly string[];
  /** The file that its Dockerfile makes `.env` from. */
  readonly dotenv?: string;
  readonly entrypoint?: readonly Value[];
  readonly command?: readonly Value[];
  readonly workdir?: string;
  /** The weakest first. */
  readonly mounts?: readonly Mount[];
  /** The host names that reach it. */
  readonly hosts?: readonly string[];
  readonly namespace?: string;
  /** Services with the same pod reach each other on localhost. */
  readonly pod?: string;
  readonly dependsOn?: readonly string[];
  readonly memory?: Value;
  readonly cpus?: Value;
}

/** A service that no deployment file defines. */
export function looseService(name: string, place: Place, instances: Figure): Service {
  return { name, place, platform: "host", instances, drains: false, env: new Environment() };
}

/** A file or folder that appears in a container: one of the project's, or text from a manifest. */
export type Mount = { readonly target: string } & (
  { readonly source: string; readonly copied?: boolean } | { readonly content: Value }
);
