import { posix } from "node:path";
import type { Service } from "../model/model.js";
import { fileOf, gapIn, textOf, unknown, type Unknown, type Value } from "../model/value.js";
import { Document } from "./document.js";
import { type Folder, within } from "./folder.js";

/** Text that a manifest holds, such as a ConfigMap's key, as a file whose lines are the manifest's. */
export function embedded(content: Value): Document | Unknown {
  const text = textOf(content);
  const [place = ""] = content.from;
  if (text === undefined) return unknown(gapIn(content) ?? "it is not text", content.from);
  return new Document(fileOf(place), text, Number(/\d+$/.exec(place)?.[0] ?? 1));
}

/** The file that a service sees at `path`, if a mount or a COPY puts one there. */
export function mountedFile(service: Service, path: string, folder: Folder): Document | Unknown | undefined {
  const wanted = posix.resolve("/", service.workdir ?? "", path);
  for (const mount of service.mounts?.toReversed() ?? []) {
    if (wanted !== mount.target && !wanted.startsWith(mount.target.replace(/\/?$/, "/"))) continue;
    if ("content" in mount) return embedded(mount.content);
    const source = within(mount.source, posix.relative(mount.target, wanted));
    if (folder.isFile(source) || (wanted === mount.target && !mount.copied)) return folder.read(source);
  }
  return undefined;
}

/**
 * The files that a service sees at paths which match, each with that path. They are in the order of their names, as
 * servers read a folder of configuration. A mount that is not in the project is unknown.
 */
export function mountedByTarget({ mounts }: Pick<Service, "mounts">, pattern: RegExp, folder: Folder) {
  const found = new Map<string, Document | Unknown>();
  for (const mount of mounts ?? []) {
    const { target } = mount;
    if ("source" in mount && folder.isFolder(mount.source)) {
      for (const file of folder.files(mount.source)) {
        const path = posix.join(target, mount.source === "." ? file : file.slice(mount.source.length));
        if (pattern.test(path)) found.set(path, folder.read(file));
      }
      continue;
    }
    // A whole folder that is missing matters if it is one that holds configuration.
    const isMissing = "source" in mount ? !folder.isFile(mount.source) : mount.content.kind === "unknown";
    const holdsSome =
      /etc|conf|bouncer/.test(target) &&
      !/\.\w{2,}$/.test(target) &&
      ["x.conf", "x.cnf", "pgbouncer.ini"].some((name) => pattern.test(`${target}/${name}`));
    if (pattern.test(target) || (isMissing && holdsSome))
      found.set(target, "source" in mount ? folder.read(mount.source) : embedded(mount.content));
  }
  return [...found].sort(([a], [b]) => (a < b ? -1 : 1));
}

export function mountedFiles(service: Pick<Service, "mounts">, pattern: RegExp, folder: Folder) {
  return mountedByTarget(service, pattern, folder).map(([, file]) => file);
}

/** What is mounted when it runs, without what its image copied. */
export function volumesOf({ mounts }: Service): Pick<Service, "mounts"> {
  return { mounts: mounts?.filter((mount) => !("copied" in mount)) };
}
