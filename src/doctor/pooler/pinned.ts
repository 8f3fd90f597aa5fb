import { type Finding, lines } from "../finding.js";
import { counted, listed } from "../wording.js";
import { clientName, poolKey, poolName } from "./console.js";
import type { Evidence } from "./evidence.js";

const releases = new Map([
  [
    "advisory lock",
    "SELECT pg_advisory_unlock_all(); -- or take pg_advisory_xact_lock, which ends by itself",
  ],
  ["LISTEN", "UNLISTEN *; -- or listen on a connection that keeps nothing else, and shares its backend"],
  ["temporary object", "DISCARD TEMP; -- or create it with ON COMMIT DROP"],
  ["held cursor", "CLOSE ALL;"],
  ["PREPARE", "DEALLOCATE ALL; -- the driver's own prepared statements do not pin"],
]);

/** A pin is right, and keeps a client's session state. It is a warning once pins take half of a pool. */
export function checkPinned({ samples, clientsByPool }: Evidence): Finding[] {
  return samples.last.pools.flatMap((pool) => {
    const clients = clientsByPool.get(poolKey(pool.database.name, pool.user)) ?? [];
    const pinned = clients.filter((client) => client.pinned !== "");
    if (pinned.length === 0) return [];
    const { poolSize } = pool.database;
    const reasons = pinned.flatMap((client) => client.pinned.split(/, ?/));
    return {
      id: "pinned-clients",
      severity: pinned.length >= poolSize / 2 ? "warning" : "info",
      summary:
        `${counted(pinned.length, "client keeps", "clients keep")} session state, and so ${pinned.length} of ` +
        `the ${poolSize} connections of the pool ${poolName(pool)} cannot be shared.`,
      evidence: listed(pinned, (client) => `${clientName(client)}: ${client.pinned}`),
      fix: lines(
        "-- In those clients, once they are done with it:",
        ...new Set(reasons.map((reason) => releases.get(reason) ?? "-- Close the connection.")),
      ),
    };
  });
}
