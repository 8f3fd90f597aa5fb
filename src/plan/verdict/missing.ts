import type { Server } from "../budgets/server.js";
import type { Client } from "../demand/clients.js";
import type { Figure } from "../model/figure.js";
import { fileOf } from "../model/value.js";

/** A fact that would settle an unknown. */
export interface Missing {
  /** Its keys in fairgate.plan.yaml. */
  readonly path: readonly string[];
  readonly why: string;
}

export function missingFrom(server: Server, clients: readonly Client[], budget: Figure): Missing[] {
  const fact = (path: string[], { value, note = "", from: [place] }: Figure, lead = ""): Missing[] => {
    if (value !== "unknown") return [];
    if (note.includes("--app-cores"))
      return [{ path: ["appCores"], why: "the cores of an application's machine" }];
    return [{ path, why: lead + (place && !note.includes(place) ? `${note} (${place})` : note) }];
  };
  const facts = clients.flatMap(({ service, instances, surge, processes, each, isUnplaced }) => {
    if (!service) {
      const files = [...new Set(instances.from.map(fileOf))];
      const some = `${files.slice(0, 3).join(", ")}${files.length > 3 ? ", …" : ""}`;
      return { path: ["exclude"], why: `if these are not deployed (else mend or render them): [${some}]` };
    }
    const own = (key: string) => ["services", service.name, key];
    return [
      ...fact(own("instances"), instances, "the most at once, in a rollout too: "),
      ...(instances.value === "unknown" ? [] : fact(own("surge"), surge)),
      ...fact(own("processes"), processes, "all in one instance: "),
      ...fact(own("pool"), each),
      ...(isUnplaced ? [{ path: own("database"), why: "no file gives its host" }] : []),
    ];
  });
  const why = `no client of ${server.name} was found`;
  const keys = clients.length > 0 ? [] : ["instances", "pool", "database"];
  const absent = keys.map((key) => ({ path: ["services", `client-of-${server.name}`, key], why }));
  const all = [...facts, ...absent, ...fact(["databases", server.name, "maxConnections"], budget)];
  return [...new Map(all.map((one) => [one.path.join("\0"), one])).values()];
}
