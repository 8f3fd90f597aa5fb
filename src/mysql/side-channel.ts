/**
 * MySQL has no way to stop a statement, or to ask after one, but a second login. A pool has at most one such for each
 * host, beyond its `max`, and only while somebody needs it.
 */
import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { now } from "../core/alarm.js";
import { codeOf } from "../core/errors.js";
import { graceMs } from "../pool/connection.js";
import { socketTo } from "../servers/mysql-socket.js";
import type { MysqlHost, MysqlLogin } from "../servers/mysql-url.js";
import { firstRow, type Link, logIn, startOf, timedOut } from "./server.js";

/**
 * - `silent`: the host sent no byte, on any connection.
 * - `gone`: the server has no such connection.
 * - `waiting`: the server is waiting for the connection's client.
 * - `alive`: anything else.
 */
export type Sign = "silent" | "gone" | "waiting" | "alive";

const endAttempts = 60;
const endAgainMs = 1000;
/** A limit is counted in this many ticks, so that a process that was blocked does not blame the server. */
const ticks = 10;

interface Shared {
  readonly socket: Socket;
  readonly link: Promise<Link>;
  users: number;
}

/** On another server, or after a restart, the id is somebody else's. */
async function sameServer(side: Link, target: Link): Promise<boolean> {
  return side.server.name === target.server.name && !((await startOf(side)) > target.openedAt);
}

export class SideChannel {
  /** When the host last answered on one of the pool's connections. */
  heardAt = 0;
  readonly #login: MysqlLogin;
  readonly #host: MysqlHost;
  #shared: Shared | undefined;

  constructor(login: MysqlLogin, host: MysqlHost) {
    this.#login = login;
    this.#host = host;
  }

  /** Sends KILL QUERY, if `proceed` says so once there is a login. Rejects if it is not known to have been dealt with. */
  async kill(target: Link, limitMs: number, proceed: () => boolean): Promise<void> {
    await this.#kill("QUERY", target, limitMs, proceed);
  }

  /**
   * Ends the server's side of a connection that was cut, which would otherwise run on and keep its locks. It tries
   * until the host can be reached and has room, or `signal` fires. The pauses keep no process alive.
   */
  async end(target: Link, signal: AbortSignal): Promise<void> {
    if (!target.isDirect) return;
    for (let left = endAttempts; left > 0 && !signal.aborted; left--) {
      try {
        if (await this.#kill("CONNECTION", target, graceMs, () => true)) return;
      } catch (error) {
        if (codeOf(error) === "ER_NO_SUCH_THREAD") return;
      }
      await sleep(endAgainMs, undefined, { ref: false });
    }
  }

  /** Says whether it was sent. */
  #kill(what: string, target: Link, limitMs: number, proceed: () => boolean): Promise<boolean> {
    return this.#use(limitMs, async (side) => {
      const same = await sameServer(side, target);
      const tidb = side.server.flavor === "tidb";
      // TiDB's plain KILL finds the right server, or does nothing.
      if ((!same && !tidb) || !proceed()) return false;
      await firstRow(side.client, `KILL ${tidb && same ? "TIDB " : ""}${what} ${target.id}`);
      return true;
    });
  }

  async signOf(target: Link, limitMs: number): Promise<Sign> {
    const askedAt = now();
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
      return unanswered && socket.bytesRead === 0 && this.heardAt < askedAt ? "silent" : "alive";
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
      let left = ticks;
      timer = setInterval(() => {
        if (--left === 0) reject(timedOut("The server did not answer."));
      }, limitMs / ticks);
    });
    try {
      return await Promise.race([shared.link.then(work), late]);
    } catch (error) {
      // Callers that overlap would otherwise keep a dead socket in use for ever.
      if (codeOf(error) === "ETIMEDOUT" && this.#shared === shared) this.#shared = undefined;
      throw error;
    } finally {
      clearInterval(timer);
      if (--shared.users === 0) this.#close(shared);
    }
  }

  /** A login that is cut short counts against the host's max_connect_errors, so it gets a moment to end well. */
  #close(shared: Shared): void {
    if (this.#shared === shared) this.#shared = undefined;
    const { socket, link } = shared;
    const cut = (): void => void socket.destroy();
    socket.unref();
    setTimeout(cut, graceMs).unref();
    link.then(({ client }) => {
      client.end(() => undefined);
    }, cut);
  }
}
