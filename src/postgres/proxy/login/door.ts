/**
 * Takes each new connection through its login, in a fixed order and a limited time.
 *
 * Invariants:
 *  A1. Until a login has succeeded, a message is read only when one is expected, and each has a limit on its length.
 *  A2. A login that stalls holds no client's place. If too many are under way, the oldest is dropped.
 *  A3. A visitor with no address came by a Unix socket. A TCP connection that was reset before it was accepted has
 *      none either, though what it sent can still be read, so it is dropped unread.
 */
import { messageOf } from "../../../core/errors.js";
import { duration, printable } from "../../../core/text.js";
import { Conversation, Hangup } from "../../wire/conversation.js";
import type { Credentials } from "../../wire/credentials.js";
import type { Accepted } from "../../wire/handles.js";
import type { Link } from "../../wire/link.js";
import { authentication, fatal, message, notice, readyIdle } from "../../wire/messages.js";
import { isSameUser } from "../../wire/peer.js";
import { ProtocolError } from "../../wire/protocol-error.js";
import { Auth, Reply } from "../../wire/types.js";
import type { Cancels } from "../cancel/cancels.js";
import { newKey } from "../cancel/key.js";
import type { Clients } from "../clients.js";
import type { Config } from "../config/config.js";
import { consoleName } from "../config/entries.js";
import type { Pool } from "../pool/pool.js";
import type { Pools } from "../pool/pools.js";
import { statusMessages, welcomeFor } from "../pool/welcome.js";
import { openReplication } from "../relay/replication.js";
import { Visitor } from "../relay/visitor.js";
import { disconnect, type Opened } from "../servers/connect.js";
import { Values } from "../session/values.js";
import { Authenticator, LoginFailed, noSuchDatabase } from "./authenticate.js";
import { maxLoginBytes, readStartup } from "./startup.js";

/** Takes a visitor to the admin console, and gives the settings to report to it. */
export type OpenConsole = (visitor: Visitor, isAdmin: boolean, application: string) => Values;

/** How many more logins than `max_client_conn` may be under way. */
const spareLogins = 1000;
const stalledMs = 1000;
const authenticationOk = authentication(Auth.ok);

export class Door {
  /** The logins under way, oldest first. */
  readonly logins = new Map<Visitor, Conversation>();
  failed = 0;
  readonly #pools: Pools;
  readonly #clients: Clients;
  readonly #cancels: Cancels;
  readonly #openConsole: OpenConsole;
  readonly #authenticator: Authenticator;

  constructor(pools: Pools, clients: Clients, cancels: Cancels, openConsole: OpenConsole) {
    this.#pools = pools;
    this.#clients = clients;
    this.#cancels = cancels;
    this.#openConsole = openConsole;
    this.#authenticator = new Authenticator(pools);
  }

  accept(socket: Accepted, by: "tcp" | "unix" | "private"): void {
    const { max_client_conn, tcp_keepalive, tcp_keepidle } = this.#pools.config.settings;
    const conversation = new Conversation(socket, maxLoginBytes);
    const visitor = new Visitor(conversation.link, by === "private");
    if (by === "tcp" && visitor.address === undefined) {
      visitor.link.destroy();
      return;
    }
    if (!this.#clients.descriptors.take(visitor.link) && !this.#makeRoomFor(visitor)) return;
    if (tcp_keepalive && visitor.address !== undefined)
      visitor.link.socket.setKeepAlive(true, tcp_keepidle * 1000);
    if (this.logins.size >= max_client_conn + spareLogins) {
      const [oldest] = this.logins.keys();
      if (oldest) this.#fail(oldest, new ProtocolError("too many logins are under way", "53300"));
    }
    this.logins.set(visitor, conversation);
    this.#logIn(conversation, visitor).then(
      () => this.logins.delete(visitor),
      (error: unknown) => {
        this.#fail(visitor, error);
      },
    );
  }

  sweep(time: number): void {
    const limitMs = this.#pools.config.settings.client_login_timeout * 1000 || Infinity;
    for (const visitor of this.logins.keys()) {
      if (time - visitor.arrivedAt < limitMs) return;
      this.#fail(
        visitor,
        new ProtocolError(`client_login_timeout: no login in ${duration(limitMs)}`, "57014"),
      );
    }
  }

  refuseAll(error: ProtocolError): void {
    for (const visitor of this.logins.keys()) this.#fail(visitor, error);
  }

  /** Closes a login that has stalled, or else the newcomer. Either goes at once, since a goodbye would keep its descriptor. */
  #makeRoomFor(newcomer: Visitor): boolean {
    const [oldest = newcomer] = this.logins.keys();
    const leaving = newcomer.arrivedAt - oldest.arrivedAt > stalledMs ? oldest : newcomer;
    const error = this.#clients.refusalForDescriptors();
    if (leaving === newcomer) leaving.link.hangUp(fatal(error));
    else this.#fail(leaving, error);
    leaving.link.destroy();
    return leaving !== newcomer;
  }

  async #logIn(conversation: Conversation, visitor: Visitor): Promise<void> {
    const pools = this.#pools;
    const { link } = visitor;
    const startup = await readStartup(conversation, visitor, pools.config);
    if (startup.kind === "cancel") {
      // The sender takes our hanging up to mean that the request has been passed on.
      await this.#cancels.deliver(startup.key, visitor);
      link.destroy();
      return;
    }
    let reported: Values;
    let server: Link | undefined;
    if (visitor.database === consoleName) {
      if (visitor.replication) throw new ProtocolError("the console has no replication", "0A000");
      const isOwner =
        visitor.isOwner ||
        (visitor.user === consoleName && visitor.address === undefined && isSameUser(link));
      if (!isOwner) await this.#authenticator.authenticate(conversation, visitor);
      conversation.checkOpen();
      reported = this.#enterConsole(visitor, isOwner, startup.settings.get("application_name") ?? "");
    } else {
      if (visitor.replication === "physical")
        visitor.database = databaseToCopy(pools.config, visitor.database);
      this.#clients.checkRoom(visitor);
      const credentials = await this.#authenticator.authenticate(conversation, visitor);
      const database = pools.database(visitor.database);
      if (!database) throw noSuchDatabase(visitor.database);
      if (database.disabled)
        throw new ProtocolError(`database "${printable(database.name)}" is disabled`, "57P03");
      const pool = pools.pool(database, database.entry.user ?? visitor.user);
      const shown = credentials?.user === pool.user ? credentials : undefined;
      if (visitor.replication) {
        const opened = await this.#replicate(conversation, visitor, pool, shown, startup.settings);
        server = opened.link;
        reported = new Values(opened.greeting.reported);
      } else {
        if (shown) pool.opener.learnt = shown;
        const welcome = await welcomeFor(pool, startup.settings);
        conversation.checkOpen();
        if (pools.databases.get(database.name) !== database) throw noSuchDatabase(database.name);
        this.#clients.add(visitor, pool, welcome);
        reported = welcome.reported;
      }
    }
    this.logins.delete(visitor);
    visitor.cancelKey = newKey(visitor.id, pools.config.settings.peer_id);
    const key = message(Reply.backendKey, visitor.cancelKey);
    const { login_notify_message: greeting } = pools.config.settings;
    for (const bytes of [authenticationOk, statusMessages(reported), key]) link.send(bytes);
    if (greeting !== "") link.send(notice(greeting));
    link.send(readyIdle);
    if (pools.config.settings.log_connections) pools.log(`${visitor.label} has logged in`);
    link.resume();
    server?.resume();
  }

  async #replicate(
    conversation: Conversation,
    visitor: Visitor,
    pool: Pool,
    shown: Credentials | undefined,
    settings: ReadonlyMap<string, string>,
  ): Promise<Opened> {
    const own = pool.database.entry.password === undefined ? shown : undefined;
    const opened = await openReplication(pool, visitor, own ?? pool.opener.credentials, settings);
    try {
      conversation.checkOpen();
      if (opened.link.closed) throw new ProtocolError("the server closed the connection", "57P01");
      this.#clients.addReplication(visitor, pool, opened);
      return opened;
    } catch (error) {
      void disconnect(opened.link);
      throw error;
    }
  }

  #enterConsole(visitor: Visitor, isOwner: boolean, application: string): Values {
    const { admin_users, stats_users, auth_type } = this.#pools.config.settings;
    const isAdmin = isOwner || admin_users.includes(visitor.user);
    if (!isAdmin && !stats_users.includes(visitor.user) && auth_type !== "any") {
      throw new ProtocolError("the console is for admin_users and stats_users", "42501");
    }
    return this.#openConsole(visitor, isAdmin, application);
  }

  #fail(visitor: Visitor, error: unknown): void {
    const conversation = this.logins.get(visitor);
    if (!conversation) return;
    this.logins.delete(visitor);
    conversation.abort(error);
    if (error instanceof ProtocolError) visitor.link.hangUp(fatal(error));
    else visitor.link.destroy();
    // A health check only connects, and psql hangs up to ask its user for the password.
    if (error instanceof Hangup) return;
    this.failed++;
    const reason = error instanceof LoginFailed ? error.reason : messageOf(error);
    if (this.#pools.config.settings.log_pooler_errors)
      this.#pools.log(`${visitor.label} was refused: ${reason}`);
  }
}

/** pg_basebackup and a standby name no real database. If the config has only one, its server is the one that they mean. */
function databaseToCopy({ databases }: Config, name: string): string {
  const [only = name, another] = databases.keys();
  return name === "replication" && another === undefined && only !== "*" ? only : name;
}
