/** Opens connections to the URL's hosts. TiDB's servers are equals, and share them. Of any others, the first writable has all. */
import { onAbort } from "../core/abort-watch.js";
import { codeOf, FairgateError } from "../core/errors.js";
import { duration } from "../core/text.js";
import { type DialListener, Dialer, isPassing, type FailureKind } from "../pool/dialer.js";
import { isServerFull, terminated } from "../pool/failures.js";
import type { Settings } from "../pool/settings.js";
import { socketTo } from "../servers/mysql-socket.js";
import type { MysqlHost, MysqlLogin } from "../servers/mysql-url.js";
import { withAdvice } from "../servers/mysql.js";
import { MysqlConnection } from "./connection.js";
import { firstRow, logIn, type Server, timedOut } from "./server.js";
import { SideChannel } from "./side-channel.js";

const passing = /^(PROTOCOL_CONNECTION_LOST|ER_(SERVER_SHUTDOWN|SERVER_OFFLINE_MODE|CANT_CREATE_THREAD))$/;

interface Route {
  readonly host: MysqlHost;
  readonly side: SideChannel;
}

function noneWritable(cause: unknown): FairgateError {
  const message = "Every host that could be reached is read-only";
  return new FairgateError("FAIRGATE_CONNECTION_LOST", message, "not-started", { cause });
}

export class MysqlDialer extends Dialer<MysqlConnection> {
  readonly #login: MysqlLogin;
  readonly #settings: Settings;
  /** The one to try first comes first. */
  #routes: Route[];
  /** A silent host must leave time for the next. It gets twice as long after each round in which none answered. */
  #limitMs: number;
  #equals = false;
  /** The last host that was found writable. */
  #primary: Route | undefined;

  constructor(login: MysqlLogin, settings: Settings, answers: DialListener<MysqlConnection>) {
    super(answers);
    this.#login = login;
    this.#settings = settings;
    this.#routes = login.hosts.map((host) => ({ host, side: new SideChannel(login, host) }));
    this.#limitMs = login.hosts.length > 1 ? 2000 : settings.loginTimeoutMs;
  }

  protected async logIn(signal: AbortSignal): Promise<MysqlConnection> {
    const routes = [...this.#routes];
    if (this.#equals && routes[0]) this.#putLast(routes[0]);
    const failures: unknown[] = [];
    let readOnly: Route | undefined;
    for (const route of routes) {
      try {
        const connection = await this.#connect(route, signal);
        const { server } = connection.link;
        this.#equals = server.flavor === "tidb";
        if (!server.readOnly) this.#primary = route;
        if (!server.readOnly || routes.length === 1) return connection;
        readOnly ??= route;
        connection.close();
        await connection.closed;
      } catch (error) {
        // A primary that is full is still the primary.
        if (signal.aborted || (isServerFull(error) && route === this.#primary && !this.#equals)) throw error;
        failures.push(error);
      }
      this.#putLast(route);
    }
    const full = failures.find(isServerFull);
    // Callers that have had a writable host wait for the next, rather than have their writes refused.
    if (readOnly && !this.#primary && !full) return await this.#connect(readOnly, signal);
    this.#limitMs = Math.min(this.#limitMs * 2, this.#settings.loginTimeoutMs);
    if (readOnly && !full) throw noneWritable(failures[0]);
    throw full ?? failures.find((error) => this.failureKindOf(error, true) === "refused") ?? failures[0];
  }

  protected failureKindOf(error: unknown, everConnected: boolean): FailureKind {
    const hungUp =
      codeOf(error) === "HANDSHAKE_SSL_ERROR" && /disconnected|ECONNRESET/.test((error as Error).message);
    return hungUp || passing.test(codeOf(error)) || isPassing(error, everConnected)
      ? "unavailable"
      : "refused";
  }

  #putLast(route: Route): void {
    this.#routes = [...this.#routes.filter((other) => other !== route), route];
  }

  async #connect({ host, side }: Route, signal: AbortSignal): Promise<MysqlConnection> {
    if (signal.aborted) throw terminated();
    const socket = socketTo(host);
    const limitMs = this.#limitMs;
    let giveUp: (error: Error) => void = () => undefined;
    const givenUp = new Promise<never>((_, reject) => (giveUp = reject));
    const timer = setTimeout(giveUp, limitMs, timedOut(`The login had no answer in ${duration(limitMs)}`));
    const unwatch = onAbort(signal, () => {
      giveUp(terminated());
    });
    try {
      const link = await Promise.race([logIn(socket, this.#login, host), givenUp]);
      await Promise.race([firstRow(link.client, this.#setUpSql(link.server)), givenUp]);
      return new MysqlConnection(link, side, this.#settings.deadPeerTimeoutMs, signal);
    } catch (error) {
      socket.destroy();
      throw Object.assign(error as Error, { message: withAdvice(codeOf(error), (error as Error).message) });
    } finally {
      clearTimeout(timer);
      unwatch();
    }
  }

  /** Whatever the server's defaults, a lone statement commits, COMMIT only commits, and both ends keep one time. */
  #setUpSql({ flavor }: Server): string {
    const { timezone } = this.#login.options;
    const settings = [
      "NAMES utf8mb4",
      "autocommit = 1",
      // TiDB has neither a use for the first, nor procedures.
      flavor !== "tidb" && "completion_type = 0, session_track_state_change = 1",
      timezone !== "local" && `time_zone = '${timezone}'`,
    ];
    return `SET ${settings.filter(Boolean).join(", ")}`;
  }
}
