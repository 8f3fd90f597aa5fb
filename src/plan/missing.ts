import type { Server } from "./budgets/server.js";
import type { Client } from "./clients.js";
import type { Figure } from "./figure.js";
import { fileOf } from "./value.js";

/** A fact that would settle an unknown. */
export interface Missing {
  /** Its keys in fairgate.plan.yaml. */
  readonly path: readonly string[];
  readonly why: string;
}

export function missingFrom(server: Server, clients: readonly Client[], budget: Figure): Missing[] {
  const fact = (path: string[], { value, note = "", from: [place] }: Figure): Missing[] => {
    if (value !== "unknown") return [];
    if (note.includes("--app-cores"))
      return [{ path: ["appCores"], why: "the cores of an application's machine" }];
    return [{ path, why: place && !note.includes(place) ? `${note} (${place})` : note }];
  };
  const facts = clients.flatMap(({ service, instances, surge, processes, each, isUnplaced }) => {
    if (!service) {
      const files = [...new Set(instances.from.map(fileOf))];
      return {
        path: ["exclude"],
        why: `if these are not deployed (else mend or render them): [${files.slice(0, 3).join(", ")}${files.length > 3 ? ", …" : ""}]`,
      };
    }
    const own = (key: string) => ["services", service.name, key];
    return [
      ...fact(own("instances"), {
        ...instances,
        note: `the most at once, in a rollout too: ${instances.note ?? ""}`,
      }),
      ...(instances.value === "unknown" ? [] : fact(own("surge"), surge)),
      ...fact(own("processes"), processes),
      ...fact(own("pool"), each),
      ...(isUnplaced ? [{ path: own("database"), why: "no file gives its host" }] : []),
    ];
  });
  const why = `no client of ${server.name} was found`;
  const absent =
    clients.length > 0
      ? []
      : ["instances", "pool", "database"].map((key) => ({
          path: ["services", `client-of-${server.name}`, key],
          why,
        }));
  const all = [...facts, ...absent, ...fact(["databases", server.name, "maxConnections"], budget)];
  return [...new Map(all.map((one) => [one.path.join("\0"), one])).values()];
}
