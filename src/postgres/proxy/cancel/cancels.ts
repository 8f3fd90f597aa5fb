/**
 * Finds the client that a request to cancel is for. It came on a connection of its own, so a balancer or a shared port
 * may have given it to another proxy than the client's.
 *
 * A key that names a peer goes to that peer. Any other that is unknown here is offered to the siblings, which are this
 * user's other proxies on the same port, such as a predecessor that is draining. A sibling passes nothing on.
 */
import { messageOf } from "../../../core/errors.js";
import type { Address } from "../../wire/dial.js";
import type { Clients } from "../clients.js";
import type { PeerEntry } from "../config/entries.js";
import type { PendingCommands } from "../console/pending.js";
import type { Pools } from "../pool/pools.js";
import type { ClientInfo } from "../relay/client-info.js";
import { Forwarder } from "./forwarder.js";
import { hopsOf, peerIdOf, withHops } from "./key.js";

const maxAtSiblings = 8;

export class Cancels {
  readonly #pools: Pools;
  readonly #clients: Clients;
  readonly #commands: PendingCommands;
  readonly #siblings: () => Address[];
  readonly #toSiblings = new Forwarder();
  readonly #toPeers = new Map<number, Forwarder>();

  constructor(pools: Pools, clients: Clients, commands: PendingCommands, siblings: () => Address[]) {
    this.#pools = pools;
    this.#clients = clients;
    this.#commands = commands;
    this.#siblings = siblings;
  }

  forwarderTo(peerId: number): Forwarder {
    const forwarder = this.#toPeers.get(peerId) ?? new Forwarder();
    this.#toPeers.set(peerId, forwarder);
    return forwarder;
  }

  /** 0 is no limit. */
  poolSizeOf(peer: PeerEntry): number {
    return peer.pool_size ?? this.#pools.config.settings.default_pool_size;
  }

  /** Resolves when the request has gone as far as it can. */
  async deliver(key: string, sender: ClientInfo): Promise<void> {
    const { settings, peers } = this.#pools.config;
    const given = settings.peer_id === 0 ? key : withHops(key);
    const client = this.#clients.withKey(given);
    if (client) return client.cancel();
    if (this.#commands.cancel(given) || sender.isOwner) return;
    const limitMs = settings.cancel_wait_timeout * 1000;
    const id = peerIdOf(key);
    const peer = settings.peer_id === 0 || settings.peer_id === id ? undefined : peers.get(id);
    if (!peer) {
      const offer = (sibling: Address) => this.#toSiblings.send(sibling, key, maxAtSiblings, limitMs);
      await Promise.allSettled(this.#siblings().map(offer));
      return;
    }
    try {
      if (hopsOf(key) === 0) throw new Error("it has been forwarded three times; check [peers]");
      const size = this.poolSizeOf(peer) || Infinity;
      await this.forwarderTo(id).send(peer, withHops(key, hopsOf(key) - 1), size, limitMs);
    } catch (error) {
      if (settings.log_pooler_errors)
        this.#pools.log(`a cancel did not reach peer ${id}: ${messageOf(error)}`);
    }
  }
}
