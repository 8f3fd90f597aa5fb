/**
 * MySQL has no way to stop a statement, or to ask after one, but a second login. A pool has at most one such for each
 * host, beyond its `max`, and only while somebody needs it.
 */
import type { Socket } from "node:net";
import { codeOf } from "../core/errors.js";
import { socketTo } from "../servers/mysql-socket.js";
import type { MysqlHost, MysqlLogin } from "../servers/mysql-url.js";
import { firstRow, type Link, logIn, timedOut } from "./server.js";

/**
 * - `silent`: the host sent no byte.
 * - `gone`: the server has no such connection.
 * - `waiting`: the server is waiting for the connection's client.
 * - `alive`: anything else.
 */
export type Sign = "silent" | "gone" | "waiting" | "alive";

interface Shared {
  readonly socket: Socket;
  readonly link: Promise<Link>;
  users: number;
}

export class SideChannel {
  readonly #login: MysqlLogin;
  readonly #host: MysqlHost;
  #shared: Shared | undefined;

  constructor(login: MysqlLogin, host: MysqlHost) {
    this.#login = login;
    this.#host = host;
  }

  /** Sends KILL QUERY, if `proceed` says so once there is a login. Rejects if it is not known to have been dealt with. */
  async kill(target: Link, limitMs: number, proceed: () => boolean): Promise<void> {
    await this.#use(limitMs, async ({ client, server }) => {
      const same = server.name === target.server.name;
      const tidb = server.flavor === "tidb";
      // On another server the id is somebody else's. TiDB's plain KILL finds the right server, or does nothing.
      if ((!same && !tidb) || !proceed()) return;
      await firstRow(client, `KILL ${tidb && same ? "TIDB " : ""}QUERY ${target.id}`);
    });
  }

  async signOf(target: Link, limitMs: number): Promise<Sign> {
    const { socket } = this.#open();
    try {
      return await this.#use(limitMs, async ({ client, server }) => {
        if (server.name !== target.server.name || !target.isDirect) return "alive";
        const row = await firstRow(
          client,
          `SELECT COMMAND FROM information_schema.PROCESSLIST WHERE ID = ${target.id}`,
        );
        return !row ? "gone" : row[0] === "Sleep" ? "waiting" : "alive";
      });
    } catch (error) {
      const unanswered = /^E(TIMEDOUT|(HOST|NET)(UNREACH|DOWN))$/.test(codeOf(error));
      return unanswered && socket.bytesRead === 0 ? "silent" : "alive";
    }
  }

  #open(): Shared {
    if (this.#shared && !this.#shared.socket.destroyed) return this.#shared;
    const socket = socketTo(this.#host);
    return (this.#shared = { socket, link: logIn(socket, this.#login, this.#host), users: 0 });
  }

  async #use<T>(limitMs: number, work: (link: Link) => Promise<T>): Promise<T> {
    const shared = this.#open();
    shared.users++;
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<never>((_, reject) => {
      // A process that was busy reads what has come in before it gives up.
      timer = setTimeout(() => setImmediate(reject, timedOut("The server did not answer.")), limitMs);
    });
    try {
      return await Promise.race([shared.link.then(work), late]);
    } finally {
      clearTimeout(timer);
      if (--shared.users === 0) this.#close(shared);
    }
  }

  /** A login that is cut short counts against the host's max_connect_errors, so it gets a moment to end well. */
  #close(shared: Shared): void {
    if (this.#shared === shared) this.#shared = undefined;
    const { socket, link } = shared;
    const cut = (): void => void socket.destroy();
    socket.unref();
    setTimeout(cut, 2000).unref();
    link.then(({ client }) => {
      client.end(() => undefined);
    }, cut);
  }
}
