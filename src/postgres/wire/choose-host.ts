/** For a connection that belongs to no pool: goes through a list of hosts once, as libpq does. */
import { mismatch, type Role, type Target } from "../hosts.js";
import type { Link } from "./link.js";
import { terminate } from "./messages.js";
import { ProtocolError } from "./protocol-error.js";

/**
 * The first connection that suits, in the first of `passes` that any does. A host that cannot be reached is passed over,
 * but one that refuses the login ends the search.
 */
export async function firstSuiting<H, T extends { readonly link: Link; readonly role: Role }>(
  hosts: readonly H[],
  passes: readonly Target[],
  open: (host: H) => Promise<T>,
  isUnreachable: (error: unknown) => boolean,
): Promise<T> {
  const down = new Set<H>();
  let failure: unknown;
  for (const pass of passes) {
    for (const host of hosts.filter((each) => !down.has(each))) {
      try {
        const opened = await open(host);
        const why = mismatch(pass, opened.role);
        if (why === undefined) return opened;
        opened.link.hangUp(terminate);
        failure = new ProtocolError(`no host suits target_session_attrs=${pass}: ${why}`, "57P03");
      } catch (error) {
        if (!isUnreachable(error)) throw error;
        down.add(host);
        failure ??= error;
      }
    }
  }
  throw failure;
}
