import { TLSSocket } from "node:tls";
import { now } from "../../../core/alarm.js";
import { printable } from "../../../core/text.js";
import type { Link } from "../../wire/link.js";

/** No process on Linux has a pid above this, so pg_terminate_backend of an id reaches nobody. */
const maxRealPid = 2 ** 22;
let lastId = maxRealPid;

/** Clients and backends are numbered together. */
export function nextId(): number {
  return (lastId = lastId < 0x7fff_ffff ? lastId + 1 : maxRealPid + 1);
}

/** Who is at the other end of a connection. */
export class ClientInfo {
  /** Stands in for a backend's pid. */
  readonly id = nextId();
  readonly arrivedAt = now();
  readonly link: Link;
  /** Undefined on a Unix socket. */
  readonly address: string | undefined;
  readonly port: number | undefined;
  /** It came by the private socket, which only the proxy's own user can reach. */
  readonly isOwner: boolean;
  /** Given at the end of its login. */
  cancelKey: string | undefined;
  user = "";
  database = "";
  replication: "physical" | "logical" | undefined;
  /** Its own limit on a wait for a backend, which a shared pool's clients give. */
  waitLimitMs: number | undefined;

  constructor(link: Link, isOwner: boolean) {
    this.link = link;
    this.address = link.socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, "");
    this.port = link.socket.remotePort;
    this.isOwner = isOwner;
  }

  get hasTls(): boolean {
    return this.link.socket instanceof TLSSocket;
  }

  get place(): string {
    return this.address === undefined ? "the Unix socket" : `${this.address}:${this.port ?? 0}`;
  }

  /** For the log. */
  get label(): string {
    const name = this.user === "" ? "" : ` ${printable(this.user, 63)}@${printable(this.database, 63)}`;
    return `client${name} from ${this.place}`;
  }
}
