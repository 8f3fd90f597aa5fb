/** The private folders of one user's proxies. The place is fixed, since processes differ in their TMPDIR. */
import { hash } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { checkHome, type Home, homeAt, makeHome } from "../../daemon/home.js";
import type { HostChoice } from "../hosts.js";

function base(): Home {
  return homeAt(`/tmp/fairgate-${process.geteuid?.() ?? 0}`);
}

/** Throws `Unavailable` if the folder above it cannot be trusted. */
export function proxyHome(name: string): Home {
  makeHome(base());
  return homeAt(join(base().folder, name));
}

/** Each process has a folder of its own, since several may serve one port. */
export function newPortHomeName({ listen_port, peer_id }: { listen_port: number; peer_id: number }): string {
  return `proxy-${listen_port}-${peer_id}-${Date.now()}-${process.pid}`;
}

/** The folders of the proxies on `port`, the newest first. The first release had just one, named by the port. */
export function homesOnPort(port: number, peerId?: number): Home[] {
  const pattern = new RegExp(`^proxy-${port}($|-${peerId ?? "\\d+"}-)`);
  const startOf = ({ folder }: Home): number => Number(/-(\d{13})-\d+$/.exec(folder)?.[1] ?? 0);
  return existingHomes((name) => pattern.test(name)).sort((a, b) => startOf(b) - startOf(a));
}

export interface Login extends HostChoice {
  readonly database: string;
  readonly user: string;
}

/** How the folders of a database's shared proxies start. The rest of each name stands for its TLS setting. */
export function sharedHomePrefix({ hosts, target, database, user }: Login): string {
  const parts = [
    ...hosts.flatMap(({ host, port }) => [host, port]),
    database,
    user,
    ...(target ? [target] : []),
  ];
  return `shared-${hash("sha256", JSON.stringify(parts)).slice(0, 20)}-`;
}

export function existingHomes(which: (name: string) => boolean): Home[] {
  return checkHome(base()) ? readdirSync(base().folder).filter(which).sort().map(proxyHome) : [];
}

/** A PostgreSQL driver finds the private socket by this port, with the folder as its host. */
export const homePort = 5432;
