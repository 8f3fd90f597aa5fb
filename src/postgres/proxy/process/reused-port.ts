/**
 * A TCP port that several processes listen on at once.
 *
 * Linux picks a listener for each connection at its first packet. When a listener closes, it resets those that were
 * still in their handshake or in its queue, though the others could have taken them. So a listener leaves in steps:
 *
 *  1. It asks for a TTL that packets do not have, and so drops each new SYN. That client tries again in a second, and
 *     reaches another listener. The last packet of a handshake is not checked, so those under way end. A socket filter
 *     would be plainer, but recent kernels keep those for root.
 *  2. It waits for the handshakes, and accepts all that is queued. Each of these has inherited the demand, and loses it.
 *  3. It closes.
 */
import type { Server } from "node:net";
import { setImmediate, setTimeout } from "node:timers/promises";
import { getSystemErrorName } from "node:util";
import { now } from "../../../core/alarm.js";
import { systemCallsFor } from "../../../core/native-library.js";
import { beforeAccept, descriptorOf } from "../../wire/handles.js";

/** More than a round trip within one region. The longer it is, the more clients must try again. */
const handshakeMs = 20;
/** Where step 1 has no effect, the queue might never be empty. */
const longestLeaveMs = 1000;
const highestTtl = 255;

export function bindReused(ip: string, port: number): { fd: number } {
  const fd = systemCallsFor("so_reuseport").bindReused(ip, String(port));
  if (fd >= 0) return { fd };
  const code = getSystemErrorName(fd);
  throw Object.assign(new Error(code), { code });
}

export async function leaveReused(server: Server): Promise<void> {
  const system = systemCallsFor("so_reuseport");
  const fd = descriptorOf(server);
  const giveUpAt = now() + longestLeaveMs;
  beforeAccept(server, (accepted) => {
    system.setMinTtl(accepted, 0);
  });
  system.setMinTtl(fd, highestTtl);
  await setTimeout(handshakeMs);
  while (system.isReadable(fd) && now() < giveUpAt) await setImmediate();
  server.close();
}
