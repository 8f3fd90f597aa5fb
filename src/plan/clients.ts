import type { Workers } from "./commands/workers.js";
import { type Amount, combine, type Figure, figure, plus, times } from "./figure.js";
import type { Service } from "./model.js";
import { type Address, nowhere } from "./pools/address.js";
import type { Library } from "./pools/libraries.js";
import type { Pool } from "./pools/pool.js";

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
export function instancesAt({
  instances,
  surge,
  drains,
}: Pick<Service, "instances" | "surge" | "drains">): Load {
  const rollout = plus(instances.value, surge?.(instances).value ?? 0);
  return { steady: instances.value, rollout, worst: drains ? times(instances.value, 2) : rollout };
}

/** What runs at all has one instance, one process and one connection. */
function leastOf(amount: Amount, floor: Amount = 1): Amount {
  return amount === "unknown" ? floor : amount;
}

export function clientOf(
  service: Service,
  pool: Pool,
  { processes, threads = figure(1), setting }: Pick<Workers, "processes"> & Partial<Workers>,
): Client {
  const each =
    pool.perThread && threads.value !== 1
      ? combine(
          times,
          { ...threads, note: threads.note ?? `${threads.value} threads` },
          { ...pool.size, note: undefined },
        )
      : pool.size;
  const instances = instancesAt(service);
  const leastInstances = instancesAt({ ...service, instances: figure(leastOf(service.instances.value)) });
  // A pool that is shared holds for a whole host, and PM2's instances are processes on one.
  const total = (copies: Amount, inEach: Amount, size: Amount) =>
    times(pool.shared ? (service.pod === "pm2" ? 1 : copies) : times(copies, inEach), size);
  const { name } = service;
  const surge = service.surge?.(service.instances) ?? figure(0);
  return {
    name,
    service,
    library: pool.library,
    instances: service.instances,
    surge,
    processes,
    each,
    setting,
    load: loadOf((moment) => total(instances[moment], processes.value, each.value)),
    least: loadOf((moment) =>
      total(
        leastOf(leastInstances[moment], leastInstances.steady),
        leastOf(processes.value),
        leastOf(each.value),
      ),
    ),
    address: pool.address,
    pool,
  };
}

/** Stands for whatever a file that could not be read would have added. */
export function unreadClient(reason: Figure): Client {
  const unknown = figure("unknown");
  return {
    name: "(not read)",
    instances: reason,
    surge: figure(0),
    processes: unknown,
    each: unknown,
    load: loadOf(() => "unknown"),
    least: loadOf(() => 0),
    address: nowhere,
  };
}
