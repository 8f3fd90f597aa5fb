/** The private folders of one user's proxies. The place is fixed, since processes differ in their TMPDIR. */
import { hash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import {
  checkRuntimeDir,
  type RuntimeDir,
  runtimeDirAt,
  makeRuntimeDir,
} from "../../../daemon/runtime-dir.js";
import type { HostChoice } from "../../hosts.js";

function base(): RuntimeDir {
  return runtimeDirAt(`/tmp/fairgate-${process.geteuid?.() ?? 0}`);
}

/** Throws `Unavailable` if the folder above it cannot be trusted. */
export function proxyDir(name: string): RuntimeDir {
  makeRuntimeDir(base());
  return runtimeDirAt(join(base().folder, name));
}

/** Each process has a folder of its own, since several may serve one port. */
export function newPortDirName({ listen_port, peer_id }: { listen_port: number; peer_id: number }): string {
  return `proxy-${listen_port}-${peer_id}-${Date.now()}-${process.pid}`;
}

/** The folders of the proxies on `port`, the newest first. The first release had just one, named by the port. */
export function dirsOnPort(port: number, peerId?: number): RuntimeDir[] {
  const pattern = new RegExp(`^proxy-${port}($|-${peerId ?? "\\d+"}-)`);
  const startOf = ({ folder }: RuntimeDir): number => Number(/-(\d{13})-\d+$/.exec(folder)?.[1] ?? 0);
  return existingDirs((name) => pattern.test(name)).sort((a, b) => startOf(b) - startOf(a));
}

export interface Login extends HostChoice {
  readonly database: string;
  readonly user: string;
}

/** How the folders of a database's shared proxies start. The rest of each name stands for its TLS setting. */
export function sharedDirPrefix({ hosts, target, database, user }: Login): string {
  const parts = [
    ...hosts.flatMap(({ host, port }) => [host, port]),
    database,
    user,
    ...(target ? [target] : []),
  ];
  return `shared-${hash("sha256", JSON.stringify(parts)).slice(0, 20)}-`;
}

export function existingDirs(which: (name: string) => boolean): RuntimeDir[] {
  return checkRuntimeDir(base()) ? readdirSync(base().folder).filter(which).sort().map(proxyDir) : [];
}

/** A PostgreSQL driver finds the private socket by this port, with the folder as its host. */
export const dirPort = 5432;
