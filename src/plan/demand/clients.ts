import type { Workers } from "../commands/workers.js";
import { type Amount, combine, type Figure, figure, plus, times } from "../model/figure.js";
import type { Service } from "../model/model.js";
import { type Address, nowhere } from "../pools/address.js";
import type { Library } from "../pools/libraries.js";
import type { Pool } from "../pools/pool.js";

export const moments = ["steady", "rollout", "worst"] as const;
export type Load = Record<(typeof moments)[number], Amount>;

export function loadOf<T extends Amount>(amount: (moment: keyof Load) => T): Record<keyof Load, T> {
  return { steady: amount("steady"), rollout: amount("rollout"), worst: amount("worst") };
}

/** A row of the report: one service's connections from one pool. */
export interface Client {
  readonly name: string;
  readonly service?: Service;
  readonly library?: Library;
  readonly instances: Figure;
  readonly surge: Figure;
  /** In each instance. */
  readonly processes: Figure;
  readonly each: Figure;
  /** The most that it may hold. */
  readonly load: Load;
  /** As much of `load` as the files prove. Only this can make a verdict "exceeds". */
  readonly least: Load;
  /** No file tells whether it connects to this server or to another. */
  readonly isUnplaced?: boolean;
  /** The setting that gives its processes, with `N` for their number. */
  readonly setting?: string;
  readonly address: Address;
  readonly pool?: Pool;
}

/** How many instances there are at each moment. */
export function instancesAt({ instances, surge, drains }: Service): Load {
  const rollout = plus(instances.value, surge?.(instances).value ?? 0);
  return { steady: instances.value, rollout, worst: drains ? times(instances.value, 2) : rollout };
}

/** What runs at all has one instance, one process and one connection. */
function leastOf({ value, least }: Figure): Amount {
  return least ?? (value === "unknown" ? 1 : value);
}

type Processes = Pick<Workers, "processes"> & Partial<Workers>;

export function clientOf(
  service: Service,
  pool: Pool,
  { processes, threads = figure(1), setting }: Processes,
): Client {
  const { name, instances } = service;
  let each = pool.size;
  if (pool.perThread && threads.value !== 1) {
    const note = threads.note ?? `${threads.value} threads`;
    each = { ...combine(times, { ...threads, note }, { ...each, note: undefined }), least: threads.least };
  }
  const [most, fewest] = [
    instancesAt(service),
    instancesAt({ ...service, instances: figure(leastOf(instances)) }),
  ];
  // A pool that is shared holds for a whole host, and PM2's instances are processes on one.
  const total = (copies: Amount, inEach: Amount, size: Amount) =>
    times(pool.shared ? (service.pod === "pm2" ? 1 : copies) : times(copies, inEach), size);
  const load = loadOf((moment) => total(most[moment], processes.value, each.value));
  const proved = (copies: Amount) => (copies === "unknown" ? fewest.steady : copies);
  const least = loadOf((moment) => total(proved(fewest[moment]), leastOf(processes), leastOf(each)));
  const figures = { instances, surge: service.surge?.(instances) ?? figure(0), processes, each };
  return {
    name,
    service,
    library: pool.library,
    ...figures,
    setting,
    load,
    least,
    address: pool.address,
    pool,
  };
}

/** Stands for whatever a file that could not be read would have added. */
export function unreadClient(reason: Figure): Client {
  const unknown = figure("unknown");
  const figures = { instances: reason, surge: figure(0), processes: unknown, each: unknown };
  return {
    name: "(not read)",
    ...figures,
    load: loadOf(() => "unknown"),
    least: loadOf(() => 0),
    address: nowhere,
  };
}
