/** Finds a `fairgate proxy` that this user runs on this machine. Its private socket needs no password. */
import { basename } from "node:path";
import { FairgateError } from "../../core/errors.js";
import { printable } from "../../core/text.js";
import { findConsole } from "../../postgres/proxy/control/control.js";
import { type Address, parseAddress } from "../../servers/address.js";

export interface OwnProxy {
  readonly console: Address;
  /** It serves `new Pool({ shared: true })`, so the URL that found it is that of the server behind it. */
  readonly shared: boolean;
}

async function find(target: string, label: string): Promise<OwnProxy | undefined> {
  const found = await findConsole(target);
  if (!found) return undefined;
  const query = new URLSearchParams({ host: found.host, port: String(found.port), sslmode: "disable" });
  const address = parseAddress(`postgres://${found.user}@/${found.database}?${query.toString()}`);
  return {
    console: { ...address, isPrivate: true, label: `the proxy for ${label}` },
    shared: basename(found.host).startsWith("shared-"),
  };
}

export async function proxyOfConfig(file: string): Promise<OwnProxy> {
  const proxy = await find(file, printable(file));
  if (proxy) return proxy;
  throw new FairgateError(
    "FAIRGATE_CONFIG",
    `This user runs no fairgate proxy for ${printable(file)}. For any other pooler, give postgres://USER@HOST:PORT/pgbouncer.`,
  );
}

/** The proxy at that address, or the shared one in front of it. A URL is a server's first, so this never fails. */
export function proxyOfUrl({ url, label }: Address): Promise<OwnProxy | undefined> {
  return find(url, label).catch(() => undefined);
}
