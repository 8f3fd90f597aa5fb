/** How `Liveness` asks about a silent backend: on a short connection of its own, with that backend's login. */
import { now } from "../../../core/alarm.js";
import { codeOf } from "../../../core/errors.js";
import type { Answer, Checker } from "../../liveness.js";
import { dial, longestWaitMs, probe } from "../../wire/dial.js";
import type { Link } from "../../wire/link.js";
import { firstRow, logIn } from "../../wire/log-in.js";
import { terminate } from "../../wire/messages.js";
import type { Backend } from "../relay/backend.js";

export const checker: Checker<Backend> = {
  ask,
  mustLogIn: () => true,
  cut(backend, reason) {
    backend.cut(reason);
  },
  dead({ origin, address }, reason) {
    origin.server.declareDead(reason, address.ip);
  },
  working(backend) {
    backend.noteWorking();
  },
  quiet(backend) {
    backend.pingIfListening();
  },
};

async function ask(
  { address, origin }: Backend,
  sql: string | undefined,
  signal: AbortSignal,
): Promise<Answer> {
  const startedAt = now();
  let link: Link | undefined;
  try {
    if (sql === undefined) return await probe(address, longestWaitMs, signal).then(() => "alive");
    return await dial(
      address,
      longestWaitMs,
      async (conversation) => {
        ({ link } = conversation);
        const parameters = { ...origin.parameters, application_name: "fairgate check" };
        await logIn(conversation, origin.credentials, parameters, address.security);
        const row = await firstRow(conversation, sql);
        link.hangUp(terminate);
        return row ?? "alive";
      },
      signal,
    );
  } catch (error) {
    const others = [...origin.server.backends].filter((other) => other.address.ip === address.ip);
    if (link?.bytesRead || others.some(({ heardAt }) => heardAt > startedAt)) return "alive";
    if (signal.aborted) return "silent";
    if (/^E(HOST|NET)UNREACH$/.test(codeOf(error))) return "unreachable";
    // A tunnel or a balancer that drains takes no new connection, and serves its open ones to the end. Had it died,
    // TCP would say so. Only with other hosts to go to is anything gained by not waiting.
    if (!origin.server.hasAlternative) return "alive";
    return /^E(CONNREFUSED|CONNRESET|NOENT)$/.test(codeOf(error)) ? "refused" : "alive";
  }
}
