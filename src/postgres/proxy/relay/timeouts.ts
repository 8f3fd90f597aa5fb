import { duration } from "../../../core/text.js";
import { notice, parameterStatus } from "../../wire/messages.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import type { Pool } from "../pool/pool.js";
import type { Client } from "./client.js";

/** Ends a client that has passed one of its time limits. Whatever it was running is cancelled and rolled back. */
export function enforceTimeouts(client: Client, time: number): void {
  const { lease } = client;
  const { limits, context } = client.pool;
  // The pool's user may be another.
  const { client_idle_timeout = context.config.settings.client_idle_timeout } =
    context.config.users.get(client.info.user) ?? {};
  const timeouts = { ...limits.timeouts, client_idle_timeout };
  const check = (name: keyof typeof timeouts, since: number, code: string, what: string): void => {
    const limitMs = timeouts[name] * 1000;
    if (limitMs === 0 || time - since < limitMs) return;
    client.refuse(new ProtocolError(`${name}: ${what} for ${duration(time - since)}`, code));
  };
  if (client.isIdle) {
    check("client_idle_timeout", lease?.changedAt ?? client.idleSince, "57P05", "the client was idle");
  } else if (lease?.transactionSince !== undefined) {
    check("transaction_timeout", lease.transactionSince, "25P04", "the transaction was open");
    if (lease.backend.replies.isEmpty) {
      check("idle_transaction_timeout", lease.changedAt, "25P03", "the client was idle in a transaction");
    } else check("query_timeout", lease.changedAt, "57014", "the statement ran");
  }
}

const queuedNotice = notice("No server connection available in postgres backend, client being queued");
const notified = new WeakSet<object>();

/** Tells a client that it is queued, once in each wait that passes `query_wait_notify`. */
export function notifyQueued(
  { queue, context }: Pool,
  clients: ReadonlyMap<number, Client>,
  time: number,
): void {
  const limitMs = context.config.settings.query_wait_notify * 1000 || Infinity;
  for (let ticket = queue.first; ticket && time - ticket.arrivedAt >= limitMs; ticket = ticket.behind) {
    if (notified.has(ticket)) continue;
    notified.add(ticket);
    clients.get(ticket.value.id)?.link.send(queuedNotice);
  }
}

/**
 * A queued client that has sent more than is read ahead could close unseen, and its statement would still run. So it
 * is told what it knows already, to which a closed socket answers with a reset.
 */
export function probeUnread({ queue }: Pool, clients: ReadonlyMap<number, Client>): void {
  for (let ticket = queue.first; ticket; ticket = ticket.behind) {
    const client = clients.get(ticket.value.id);
    if (!client?.link.paused || client.link.congested) continue;
    const encoding = client.reported.map.get("server_encoding");
    if (encoding !== undefined) client.link.send(parameterStatus("server_encoding", encoding));
  }
}
