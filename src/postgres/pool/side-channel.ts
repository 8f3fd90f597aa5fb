/** Connections that never log in, made beside a client's own and to the same address. */
import { Socket } from "node:net";
import pg from "pg";
import type { Driver, Wire } from "./driver.js";

export interface Route {
  readonly client: Driver;
  /** The IP address that the client's socket reached. */
  readonly address: string | undefined;
  /** The application's own way to make a socket. */
  readonly customStream: pg.ClientConfig["stream"];
  /** The client's own, beneath any TLS. */
  readonly socket: unknown;
}

/** A name may stand for several servers, and only one of them has the backend. TLS still gets the name. */
export function streamTo(route: Route): NonNullable<pg.ClientConfig["stream"]> {
  const { address, customStream } = route;
  return (...args) => {
    if (customStream) {
      const stream: unknown = typeof customStream === "function" ? customStream(...args) : customStream;
      // An application with one tunnel gives the same stream each time.
      if (stream === route.socket) throw new Error("The pool's `stream` makes no second connection.");
      return stream as Socket;
    }
    const socket = new Socket();
    if (address === undefined) return socket;
    const connect = socket.connect.bind(socket);
    return Object.assign(socket, { connect: (port: number) => connect(port, address) });
  };
}

/** Resolves with the socket's error, if any, once `talk` has finished, the socket has closed or `signal` has fired. */
async function beside(
  route: Route,
  tls: object,
  signal: AbortSignal,
  talk: (wire: Wire, finish: () => void) => void,
): Promise<unknown> {
  const { host, port } = route.client;
  const wire = new pg.Connection({ ...tls, stream: streamTo(route) }) as unknown as Wire;
  try {
    return await new Promise((resolve) => {
      const finish = (): void => {
        resolve(undefined);
      };
      signal.addEventListener("abort", finish);
      wire.on("error", resolve).on("end", finish);
      talk(wire, finish);
      if (host.startsWith("/")) wire.connect(`${host}/.s.PGSQL.${port}`);
      else wire.connect(port, host);
    });
  } finally {
    wire.stream.destroy();
  }
}

/**
 * Asks the server to cancel whatever the client is running. The server gives no answer, but hangs up once it has
 * signalled the backend. Resolves then, or when that has failed or taken `limitMs`.
 */
export async function sendCancel(route: Route, limitMs: number): Promise<void> {
  const { ssl, sslNegotiation, processID, secretKey } = route.client;
  await beside(route, { ssl, sslNegotiation }, AbortSignal.timeout(limitMs), (wire) => {
    const cancel = (): void => {
      wire.cancel(processID, secretKey);
    };
    wire.on("sslconnect", cancel).on("connect", () => {
      if (!ssl) cancel();
      else if (sslNegotiation !== "direct") wire.requestSsl();
    });
    // The application's own `stream` may throw. As after any cancel that fails, another follows, and then the cut.
  }).catch(() => undefined);
}

/** The GSSENCRequest message. */
const gssRequest = Buffer.from([0, 0, 0, 8, 4, 210, 22, 48]);

/**
 * Asks whether the server offers encryption, which even one that is paused or full answers at once. Every pooler knows
 * the question about TLS. PostgreSQL itself logs a TLS handshake that does not follow, so it is asked about GSSAPI.
 */
export async function askForAnyByte(
  route: Route,
  isPostgres: boolean,
  signal: AbortSignal,
): Promise<{ heard: boolean; error: unknown }> {
  let heard = false;
  const error = await beside(route, {}, signal, (wire, finish) => {
    wire.on("connect", () => {
      if (isPostgres) wire.stream.write(gssRequest);
      else wire.requestSsl();
    });
    wire.stream.once("data", () => {
      heard = true;
      finish();
    });
  });
  return { heard, error };
}
