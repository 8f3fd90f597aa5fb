/** All that the pool relies on in `pg` beyond its published types. It is the same from 8.11 on. */
import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import type pg from "pg";

/** `pg.Connection`: a socket, and an event for each message from the server. */
export interface Wire extends EventEmitter {
  readonly stream: Socket;
  connect(portOrPath: number | string, host?: string): void;
  requestSsl(): void;
  cancel(processId: number, secretKey: number): void;
  parse(message: { text: string; types: readonly number[] }): void;
  bind(message: { values: readonly (string | Buffer | null)[] }): void;
  describe(message: { type: "P" }): void;
  execute(message: object): void;
  sync(): void;
  /** Sends Terminate, and closes our half of the socket. */
  end(): void;
}

export interface Driver extends EventEmitter {
  /** pg-native has none. */
  readonly connection: Wire | undefined;
  readonly connectionParameters?: { query_timeout: unknown };
  readonly replication?: unknown;
  readonly pipeline?: boolean;
  readonly host: string;
  readonly port: number;
  readonly user: string | undefined;
  readonly database: string | undefined;
  readonly ssl: unknown;
  readonly sslNegotiation?: string;
  readonly processID: number;
  readonly secretKey: number;
  /** False from when a statement is sent until the server is ready for the next. */
  readonly readyForQuery: boolean | undefined;
  /** Set by `end()`. The socket's closing is then no error. */
  _ending: boolean | undefined;
  readonly _connected?: boolean;
  connect(callback: (error?: Error | null) => void): unknown;
  query: (...args: unknown[]) => unknown;
  release: (discard?: unknown) => void;
  [Symbol.asyncDispose]: () => Promise<void>;
}

export function newDriver(Client: new (config: pg.ClientConfig) => unknown, config: pg.ClientConfig): Driver {
  return new Client(config) as Driver;
}

/** The first argument of `query`, if it is not a string. */
export interface QueryObject {
  text?: unknown;
  name?: unknown;
  query_timeout?: unknown;
  callback?: unknown;
  submit?: unknown;
  handleError?: (error: Error, wire: Wire) => void;
}

/** The callback among the arguments of `query`, if there is one. */
export function callbackOf(args: unknown[]): unknown {
  const query = args[0] as QueryObject | null | undefined;
  return [query?.callback, ...args.slice(1)].findLast((each) => typeof each === "function");
}

/** Takes a callback, as pg.Pool does, or a promise, which is all that a subclass may have kept. */
export function connectDriver(client: Driver): Promise<void> {
  return new Promise((resolve, reject) => {
    const result = client.connect((error) => {
      if (error) reject(error);
      else resolve();
    });
    if (!(result instanceof Promise)) return;
    result.then(() => {
      if (client._connected !== false) resolve();
    }, reject);
  });
}

/** Gives a function that counts up as bytes arrive. A custom stream may keep no count, and can have no second listener. */
export function byteCounter(stream: Socket): () => number {
  if (typeof stream.bytesRead === "number") return () => stream.bytesRead;
  let chunks = 0;
  const emit = stream.emit.bind(stream);
  stream.emit = (event: string, ...args: unknown[]) => {
    if (event === "data") chunks++;
    return emit(event, ...args);
  };
  return () => chunks;
}

/** Fails a call of `client.query` in whichever of its three ways it expects an answer. */
export function refuseQuery(args: unknown[], error: Error, wire: Wire): unknown {
  const query = args[0] as QueryObject | null | undefined;
  const callback = callbackOf(args) as ((error: Error) => void) | undefined;
  if (typeof query?.submit === "function") {
    query.callback ??= callback;
    process.nextTick(() => query.handleError?.(error, wire));
    return query;
  }
  if (!callback) return Promise.reject(error);
  process.nextTick(callback, error);
  return undefined;
}

/** Passes each message of one kind through `first`, on its way to the listeners that are there now. */
export function intercept<M>(wire: Wire, event: string, first: (message: M) => M): void {
  const listeners = wire.listeners(event) as ((message: M) => void)[];
  wire.removeAllListeners(event).on(event, (message: M) => {
    const passed = first(message);
    for (const listener of listeners) listener(passed);
  });
}
