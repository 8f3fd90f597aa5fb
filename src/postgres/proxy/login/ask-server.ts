/** With no list of users, a password is checked by logging in to the server with it. */
import { now, pause } from "../../../core/alarm.js";
import { BoundedCache } from "../../../core/bounded-cache.js";
import { Credentials } from "../../wire/credentials.js";
import type { Link } from "../../wire/link.js";
import { asProtocolError } from "../../wire/protocol-error.js";
import type { Pool } from "../pool/pool.js";
import { openReplication } from "../relay/replication.js";
import type { ClientInfo } from "../relay/client-info.js";
import { disconnect, failureKindOf } from "../servers/connect.js";
import { Unavailable } from "../servers/server.js";
import { fingerprint } from "./challenges.js";

export interface Verdict {
  readonly credentials: Credentials;
  /** False if the server would have let anybody in, which proves nothing of this client. */
  readonly askedForPassword: boolean;
}

/** A password that was changed or revoked still opens new connections for this long. */
const rememberMs = 30_000;
const retryMs = 100;

export class PasswordChecks {
  readonly #checks = new BoundedCache<{ verdict: Promise<Verdict>; until: number }>();

  /** Rejects with the server's own error. Logins that come together share one check. */
  check(pool: Pool, user: string, password: string | undefined, client: Link): Promise<Verdict> {
    const key = fingerprint(
      pool.database.identity,
      user,
      password === undefined ? "" : `=${password}`,
    ).toString("base64");
    const known = this.#checks.get(key);
    if (known && now() < known.until) return known.verdict;
    const check = { verdict: tryLogin(pool, new Credentials(user, { password }), client), until: Infinity };
    check.verdict.then(
      () => (check.until = now() + rememberMs),
      () => (check.until = 0),
    );
    return this.#checks.keep(key, check).verdict;
  }
}

export async function tryReplication(
  pool: Pool,
  info: ClientInfo,
  password: string | undefined,
): Promise<Verdict> {
  const credentials = new Credentials(info.user, { password });
  const { link, greeting } = await openReplication(pool, info, credentials);
  await disconnect(link);
  return { credentials, askedForPassword: greeting.askedForPassword };
}

async function tryLogin(pool: Pool, credentials: Credentials, client: Link): Promise<Verdict> {
  const startedAt = now();
  for (;;) {
    const outcome = await pool.runProbe(async () => {
      const opened = await pool.opener.route.connect(credentials).catch(asProtocolError);
      if (opened instanceof Error) return opened;
      await disconnect(opened.link);
      return opened.greeting;
    });
    if (!(outcome instanceof Error)) return { credentials, askedForPassword: outcome.askedForPassword };
    const failureKind = failureKindOf(outcome);
    if (failureKind === "refused" || client.closed) throw outcome;
    if (failureKind === "down") {
      const known = [
        outcome instanceof Unavailable ? outcome : undefined,
        pool.opener.isDown ? pool.opener.failure : undefined,
      ];
      const since = Math.min(startedAt, ...known.map((each) => each?.since ?? Infinity));
      const refusal = pool.opener.loginRefusal({ error: outcome, since }, now());
      if (refusal) throw refusal;
    } else {
      // The server has no room, and the pool's own backends may be why.
      const [spare] = [...pool.idle, ...pool.backends.keys()];
      if (spare?.state === "idle") spare.close("its place is needed");
      else if (spare) spare.closeNeeded = "its place is needed";
    }
    await pause(retryMs);
  }
}
