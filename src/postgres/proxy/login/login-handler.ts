/**
 * Takes each new connection through its login, in a fixed order and a limited time.
 *
 * Invariants:
 *  A1. Until a login has succeeded, a message is read only when one is expected, and each has a limit on its length.
 *  A2. A login that stalls holds no client's place. If too many are under way, the oldest is dropped.
 *  A3. A client with no address came by a Unix socket. A TCP connection that was reset before it was accepted has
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
import { statusMessages, startupSettingsFor } from "../pool/startup-settings.js";
import { openReplication } from "../relay/replication.js";
import { ClientInfo } from "../relay/client-info.js";
import { disconnect, type Opened } from "../servers/connect.js";
import { Values } from "../session/values.js";
import { Authenticator, LoginFailed, noSuchDatabase } from "./authenticate.js";
import { maxLoginBytes, readStartup } from "./startup.js";

/** Takes a client to the admin console, and gives the settings to report to it. */
export type OpenConsole = (info: ClientInfo, isAdmin: boolean, application: string) => Values;

/** How many more logins than `max_client_conn` may be under way. */
const spareLogins = 1000;
const stalledMs = 1000;
const authenticationOk = authentication(Auth.ok);

export class LoginHandler {
  /** The logins under way, oldest first. */
  readonly logins = new Map<ClientInfo, Conversation>();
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
    const info = new ClientInfo(conversation.link, by === "private");
    if (by === "tcp" && info.address === undefined) {
      info.link.destroy();
      return;
    }
    if (!this.#clients.descriptors.take(info.link) && !this.#makeRoomFor(info)) return;
    if (tcp_keepalive && info.address !== undefined) info.link.socket.setKeepAlive(true, tcp_keepidle * 1000);
    if (this.logins.size >= max_client_conn + spareLogins) {
      const [oldest] = this.logins.keys();
      if (oldest) this.#fail(oldest, new ProtocolError("too many logins are under way", "53300"));
    }
    this.logins.set(info, conversation);
    this.#logIn(conversation, info).then(
      () => this.logins.delete(info),
      (error: unknown) => {
        this.#fail(info, error);
      },
    );
  }

  sweep(time: number): void {
    const limitMs = this.#pools.config.settings.client_login_timeout * 1000 || Infinity;
    for (const info of this.logins.keys()) {
      if (time - info.arrivedAt < limitMs) return;
      this.#fail(info, new ProtocolError(`client_login_timeout: no login in ${duration(limitMs)}`, "57014"));
    }
  }

  refuseAll(error: ProtocolError): void {
    for (const info of this.logins.keys()) this.#fail(info, error);
  }

  /** Closes a login that has stalled, or else the newcomer. Either goes at once, since a goodbye would keep its descriptor. */
  #makeRoomFor(arriving: ClientInfo): boolean {
    const [oldest = arriving] = this.logins.keys();
    const leaving = arriving.arrivedAt - oldest.arrivedAt > stalledMs ? oldest : arriving;
    const error = this.#clients.refusalForDescriptors();
    if (leaving === arriving) leaving.link.hangUp(fatal(error));
    else this.#fail(leaving, error);
    leaving.link.destroy();
    return leaving !== arriving;
  }

  async #logIn(conversation: Conversation, info: ClientInfo): Promise<void> {
    const pools = this.#pools;
    const { link } = info;
    const startup = await readStartup(conversation, info, pools.config);
    if (startup.kind === "cancel") {
      // The sender takes our hanging up to mean that the request has been passed on.
      await this.#cancels.deliver(startup.key, info);
      link.destroy();
      return;
    }
    let reported: Values;
    let server: Link | undefined;
    if (info.database === consoleName) {
      if (info.replication) throw new ProtocolError("the console has no replication", "0A000");
      const isOwner =
        info.isOwner || (info.user === consoleName && info.address === undefined && isSameUser(link));
      if (!isOwner) await this.#authenticator.authenticate(conversation, info);
      conversation.checkOpen();
      reported = this.#enterConsole(info, isOwner, startup.settings.get("application_name") ?? "");
    } else {
      if (info.replication === "physical") info.database = databaseToCopy(pools.config, info.database);
      this.#clients.checkRoom(info);
      const credentials = await this.#authenticator.authenticate(conversation, info);
      const database = pools.database(info.database);
      if (!database) throw noSuchDatabase(info.database);
      if (database.disabled)
        throw new ProtocolError(`database "${printable(database.name)}" is disabled`, "57P03");
      const pool = pools.pool(database, database.entry.user ?? info.user);
      const shown = credentials?.user === pool.user ? credentials : undefined;
      if (info.replication) {
        const opened = await this.#replicate(conversation, info, pool, shown, startup.settings);
        server = opened.link;
        reported = new Values(opened.greeting.reported);
      } else {
        if (shown) pool.opener.clientCredentials = shown;
        const startupSettings = await startupSettingsFor(pool, startup.settings);
        conversation.checkOpen();
        if (pools.databases.get(database.name) !== database) throw noSuchDatabase(database.name);
        this.#clients.add(info, pool, startupSettings);
        reported = startupSettings.reported;
      }
    }
    this.logins.delete(info);
    info.cancelKey = newKey(info.id, pools.config.settings.peer_id);
    const key = message(Reply.backendKey, info.cancelKey);
    const { login_notify_message: greeting } = pools.config.settings;
    for (const bytes of [authenticationOk, statusMessages(reported), key]) link.send(bytes);
    if (greeting !== "") link.send(notice(greeting));
    link.send(readyIdle);
    if (pools.config.settings.log_connections) pools.log(`${info.label} has logged in`);
    link.resume();
    server?.resume();
  }

  async #replicate(
    conversation: Conversation,
    info: ClientInfo,
    pool: Pool,
    shown: Credentials | undefined,
    settings: ReadonlyMap<string, string>,
  ): Promise<Opened> {
    const own = pool.database.entry.password === undefined ? shown : undefined;
    const opened = await openReplication(pool, info, own ?? pool.opener.credentials, settings);
    try {
      conversation.checkOpen();
      if (opened.link.closed) throw new ProtocolError("the server closed the connection", "57P01");
      this.#clients.addReplication(info, pool, opened);
      return opened;
    } catch (error) {
      void disconnect(opened.link);
      throw error;
    }
  }

  #enterConsole(info: ClientInfo, isOwner: boolean, application: string): Values {
    const { admin_users, stats_users, auth_type } = this.#pools.config.settings;
    const isAdmin = isOwner || admin_users.includes(info.user);
    if (!isAdmin && !stats_users.includes(info.user) && auth_type !== "any") {
      throw new ProtocolError("the console is for admin_users and stats_users", "42501");
    }
    return this.#openConsole(info, isAdmin, application);
  }

  #fail(info: ClientInfo, error: unknown): void {
    const conversation = this.logins.get(info);
    if (!conversation) return;
    this.logins.delete(info);
    conversation.abort(error);
    if (error instanceof ProtocolError) info.link.hangUp(fatal(error));
    else info.link.destroy();
    // A health check only connects, and psql hangs up to ask its user for the password.
    if (error instanceof Hangup) return;
    this.failed++;
    const reason = error instanceof LoginFailed ? error.reason : messageOf(error);
    if (this.#pools.config.settings.log_pooler_errors)
      this.#pools.log(`${info.label} was refused: ${reason}`);
  }
}

/** pg_basebackup and a standby name no real database. If the config has only one, its server is the one that they mean. */
function databaseToCopy({ databases }: Config, name: string): string {
  const [only = name, another] = databases.keys();
  return name === "replication" && another === undefined && only !== "*" ? only : name;
}
