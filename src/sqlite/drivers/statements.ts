/** Gives a driver's statement a prototype in front of the driver's own. One that only reads is left as it is. */
import type { DropInConnection } from "./connection.js";
import { type Intent, intentOf } from "./intent.js";

type Method = (this: object, ...args: unknown[]) => unknown;
type Methods = Record<"run" | "get" | "all" | "iterate", Method>;

/** Its constructor gives back its argument, on which a subclass then puts its private fields. */
const Existing = function (target: object) {
  return target;
} as unknown as new (target: object) => object;

/** Unlike a property, a private field shows nowhere; unlike a WeakMap, it costs nothing to collect. */
class Watched extends Existing {
  readonly #connection: DropInConnection;
  readonly #intent: Intent;

  constructor(statement: object, connection: DropInConnection, intent: Intent) {
    super(statement);
    this.#connection = connection;
    this.#intent = intent;
  }

  /** On the usual path V8 allocates nothing, so long as no closure is made here and `args` is only ever spread. */
  static wrap(method: Method): Method {
    return function (...args) {
      const connection = (this as Watched).#connection;
      const intent = (this as Watched).#intent;
      if (!connection.needsNothingFor(intent)) return perform(connection, intent, method, this, ...args);
      try {
        return method.apply(this, args);
      } catch (error) {
        throw connection.explained(error);
      }
    };
  }
}

function perform(
  connection: DropInConnection,
  intent: Intent,
  method: Method,
  statement: object,
  ...args: unknown[]
): unknown {
  return connection.perform(intent, () => method.apply(statement, args));
}

const prototypes = new WeakMap<object, object>();

function prototypeBefore(stock: Methods): object {
  const prototype = Object.create(stock) as object;
  for (const name of ["run", "get", "all", "iterate"] as const)
    Object.defineProperty(prototype, name, {
      value: Watched.wrap(stock[name]),
      configurable: true,
      writable: true,
    });
  prototypes.set(stock, prototype);
  return prototype;
}

/** `prepare` is the driver's. */
export function prepareWatched<T extends object>(
  connection: DropInConnection,
  sql: string,
  prepare: () => T,
): T {
  const intent = intentOf(sql);
  const statement = intent.kind === "setting" ? connection.perform(intent, prepare) : prepare();
  if (intent.kind === "read") return statement;
  const stock = Object.getPrototypeOf(statement) as Methods;
  Object.setPrototypeOf(statement, prototypes.get(stock) ?? prototypeBefore(stock));
  new Watched(statement, connection, intent);
  return statement;
}
