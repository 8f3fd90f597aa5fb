/** Notices when a host's name no longer leads to the address that a connection has. */
import dns from "node:dns";
import { isIP } from "node:net";
import { now } from "../../core/alarm.js";
import type { PostgresConnection } from "./connection.js";

/** A name that gives a few of its addresses at a time, to spread the load, has not left one that it gave this lately. */
const rotationMs = 300_000;

interface Name {
  /** When each address was last given, as the number of the look-up and its time. */
  readonly given: Map<string, { lookUp: number; at: number }>;
  lookUps: number;
  /** How often an address has come back. Once may be a failover that was undone. */
  returns: number;
  asking: boolean;
}

export class Addresses {
  readonly #names = new Map<string, Name>();

  /** Looks up each name that `connections` use, and calls `moved` for those that it has left. */
  review(connections: readonly PostgresConnection[], moved: (connection: PostgresConnection) => void): void {
    const named = connections.filter((each) => each.address && !each.customStream && !isIP(each.client.host));
    for (const host of new Set(named.map(({ client }) => client.host))) {
      const name: Name = this.#names.get(host) ?? { given: new Map(), lookUps: 0, returns: 0, asking: false };
      this.#names.set(host, name);
      if (name.asking) continue;
      name.asking = true;
      dns.lookup(host, { all: true }, (error, found) => {
        name.asking = false;
        // A name server that is down is no reason to leave a database that is up.
        if (error) return;
        const own = named.filter(({ client }) => client.host === host);
        for (const { address = "" } of own) if (!name.given.has(address)) note(name, address);
        name.lookUps++;
        for (const { address } of found) note(name, address);
        for (const [address, { at }] of name.given) if (now() - at > rotationMs) name.given.delete(address);
        for (const connection of own) if (hasLeft(name, connection.address ?? "")) moved(connection);
      });
    }
  }
}

function note(name: Name, address: string): void {
  if ((name.given.get(address)?.lookUp ?? Infinity) < name.lookUps - 1) name.returns++;
  name.given.set(address, { lookUp: name.lookUps, at: now() });
}

function hasLeft({ given, lookUps, returns }: Name, address: string): boolean {
  const last = given.get(address);
  return !last || (returns < 2 && last.lookUp < lookUps);
}
