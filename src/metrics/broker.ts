import { basename } from "node:path";
import { invariant } from "../core/errors.js";
import { gauge } from "../core/prometheus.js";
import type { BrokerStatus } from "../sqlite/transport/messages.js";
import { prometheus } from "./prometheus.js";

/** The page of a broker that runs in this process: a pool's numbers, under the file's name, and two of its own. */
export function brokerPage(file: string, { stats, clients, holder }: BrokerStatus): string {
  invariant(stats, "a running broker has statistics");
  const labels = { pool: basename(file) };
  return [
    prometheus({ [labels.pool]: { stats: () => stats } }),
    gauge("fairgate_clients", "Connections to the broker.", [{ labels, value: clients }]),
    gauge("fairgate_holder_seconds", "For how long the present holder has had the write lock.", [
      { labels, value: (holder?.heldMs ?? 0) / 1000 },
    ]),
  ].join("");
}
