import { now } from "../../core/alarm.js";
import { counter, gauge, histogram } from "../../core/prometheus.js";
import type { Pages } from "../../daemon/http-pages.js";
import type { Database, Traffic } from "./pool/database.js";
import type { Pool } from "./pool/pool.js";
import type { Proxy } from "./proxy.js";
import { pinQuotaOf } from "./relay/pin-quota.js";
import { livePools, pinnedCount } from "./view.js";

export function metricsPages(proxy: Proxy): Pages {
  return {
    "/metrics": () => page(proxy),
    "/ready": () => readiness(proxy),
  };
}

/** One database that is down must not take the proxy from the others, so it is only named. */
function readiness({ shutdown, pools }: Proxy): string | undefined {
  const names = [...pools.config.databases.keys()];
  const down = names.filter((name) => !pools.isServed(name));
  if (shutdown !== undefined || pools.paused || down.length === names.length) return undefined;
  return down.length === 0 ? "ready\n" : `ready, except for ${down.join(", ")}\n`;
}

function page(proxy: Proxy): string {
  const pools = livePools(proxy).map((pool) => ({
    pool,
    stats: pool.stats(now()),
    labels: { database: pool.database.name, user: pool.user },
  }));
  const perPool = (value: (pool: Pool, stats: (typeof pools)[number]["stats"]) => number) =>
    pools.map(({ pool, stats, labels }) => ({ labels, value: value(pool, stats) }));
  const databases: Database[] = [...proxy.pools.databases.values()];
  const perDatabase = (key: keyof Traffic) =>
    databases.map(({ name, traffic }) => ({ labels: { database: name }, value: traffic[key] }));
  const { clients, loginHandler } = proxy;
  const name = <T extends string>(suffix: T) => `fairgate_proxy_${suffix}` as const;
  return [
    gauge(
      name("clients"),
      "Clients that have logged in.",
      perPool((pool) => pool.clients),
    ),
    gauge(
      name("waiting"),
      "Clients and logins in the queue.",
      perPool((pool) => pool.queue.length + pinQuotaOf(pool).waitingIn(pool)),
    ),
    gauge(name("pinned"), "Clients that keep a backend for their session state.", perPool(pinnedCount)),
    gauge(
      name("limit"),
      "The pool's size, without its reserve. 0 is no limit.",
      perPool((_, stats) => stats.limit),
    ),
    gauge(
      name("in_use"),
      "Backends that are not idle.",
      perPool((_, stats) => stats.inUse),
    ),
    gauge(
      name("idle"),
      "Backends that are idle.",
      perPool((_, stats) => stats.idle),
    ),
    gauge(
      name("connect_failing"),
      "1 if the last attempt to open a backend failed.",
      perPool((pool) => (pool.opener.failure ? 1 : 0)),
    ),
    counter(
      name("timeouts_total"),
      "Waits that ran out.",
      perPool((_, stats) => stats.timeouts),
    ),
    histogram(
      name("wait_seconds"),
      "Time in the queue, waits that ran out included.",
      pools.map(({ labels, pool: { waits } }) => {
        const { bounds, counts, sum } = waits.allWaits;
        return { labels, bounds, counts, sum };
      }),
    ),
    counter(name("transactions_total"), "Transactions that have ended.", perDatabase("transactions")),
    counter(name("queries_total"), "Queries and Syncs that were answered.", perDatabase("queries")),
    counter(name("received_bytes_total"), "Bytes from clients.", perDatabase("receivedBytes")),
    counter(name("sent_bytes_total"), "Bytes passed to clients.", perDatabase("sentBytes")),
    gauge(name("max_clients"), "max_client_conn.", [{ value: proxy.pools.config.settings.max_client_conn }]),
    counter(name("refused_clients_total"), "Clients past a limit on their number.", [
      { value: clients.refused },
    ]),
    counter(name("failed_logins_total"), "Logins that failed, for any reason.", [
      { value: loginHandler.failed },
    ]),
  ].join("");
}
