/** A target in PostgreSQL's world may be a server, a pooler's console, or a server with our proxy before it. */
import { messageOf } from "../core/errors.js";
import type { Address } from "../servers/address.js";
import { type Diagnosis, type DoctorOptions, limitedView } from "./finding.js";
import { examinePooler } from "./pooler/examine.js";
import { proxyOfConfig, proxyOfUrl } from "./pooler/own-proxy.js";
import { examinePostgres } from "./postgres/examine.js";

export async function examineConfig(file: string, options: DoctorOptions): Promise<Diagnosis> {
  return examinePooler((await proxyOfConfig(file)).console, options);
}

export async function examineUrl(address: Address, options: DoctorOptions): Promise<Diagnosis> {
  if (address.isConsole) return examinePooler(address, options);
  const proxy = await proxyOfUrl(address);
  if (!proxy) return examinePostgres(address, options);

  const [server, pooler] = await Promise.allSettled([
    examinePostgres(address, options),
    examinePooler(proxy.console, options),
  ]);
  // A shared pool's proxy may have left meanwhile.
  const findings = pooler.status === "fulfilled" ? pooler.value.findings : [];
  const queueing = findings.filter(({ id }) => id !== "limited-view");
  if (server.status === "fulfilled") {
    // The proxy's list of functions has what its config declares.
    const ownFindings = server.value.findings.filter(
      ({ id }) => !id.endsWith("-functions") || !queueing.some((other) => other.id.endsWith("-functions")),
    );
    return { ...server.value, findings: [...ownFindings, ...queueing] };
  }
  // The queue that kept us from the server is the very thing to report.
  if (pooler.status === "rejected" || !queueing.some(({ id }) => id === "pool-waiting")) throw server.reason;
  const unseen = { what: messageOf(server.reason), fix: "-- Run doctor on the server's own URL." };
  return { ...pooler.value, findings: [...queueing, ...limitedView([unseen])] };
}
