import type { Figure } from "../model/figure.js";
import type { Kind, Service } from "../model/model.js";
import type { Address } from "../pools/address.js";
import type { Value } from "../model/value.js";

/** Something that admits a limited number of connections. */
export interface Server {
  readonly name: string;
  readonly kind: Kind;
  /** The container or process that it is, if the files define one. */
  readonly service?: Service;
  /** By name, with `_` for `-`. */
  readonly settings: ReadonlyMap<string, Value>;
  /** Set if a file that could not be read may hold any setting. */
  readonly hidden?: Value;
  readonly logins: readonly LoginLimit[];
  readonly isTidb?: boolean;
  readonly pooler?: Pooler;
}

/** A role's or a database's CONNECTION LIMIT. */
export interface LoginLimit {
  readonly of: "user" | "database";
  readonly name: string;
  readonly limit: Figure;
}

export interface Pooler {
  /** By the name that clients ask for. `*` stands for any other. */
  readonly routes: ReadonlyMap<string, Route>;
  readonly users: ReadonlyMap<string, ReadonlyMap<string, Value>>;
}

export interface Route {
  readonly address: Address;
  readonly settings: ReadonlyMap<string, Value>;
}
