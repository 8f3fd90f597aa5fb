/** SHOW CLIENTS and SHOW SERVERS. */
import { TLSSocket } from "node:tls";
import { now } from "../../../core/alarm.js";
import type { Link } from "../../wire/link.js";
import { fromUtf8 } from "../../wire/messages.js";
import type { BackendState } from "../relay/backend.js";
import type { Visitor } from "../relay/visitor.js";
import { describePins } from "../sql/effects.js";
import type { View } from "../view.js";
import { type Column, int, table, text } from "./table.js";

interface Connection {
  type: "C" | "S";
  user: string;
  database: string;
  state: string;
  link: Link;
  /** The port that a Unix socket is named after. */
  port: number;
  connectedAt: number;
  requestAt: number;
  waitMs?: number;
  closeNeeded?: boolean;
  id: number;
  /** The id of the backend or the client that it is paired with. */
  partner?: number | undefined;
  pid?: number;
  application: string | undefined;
  pins?: number;
}

const serverStates: Record<BackendState, string> = {
  leased: "active",
  idle: "idle",
  own: "tested",
  closing: "being_canceled",
  gone: "being_canceled",
};

function clock(time: number): string {
  return `${new Date(Date.now() - now() + time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

const columns: Record<string, Column<Connection>> = {
  type: text((it) => it.type),
  user: text((it) => it.user),
  database: text((it) => it.database),
  state: text((it) => it.state),
  addr: text((it) => it.link.socket.remoteAddress?.replace(/^::ffff:/, "") ?? "unix"),
  port: int((it) => it.link.socket.remotePort ?? it.port),
  local_addr: text((it) => it.link.socket.localAddress?.replace(/^::ffff:/, "") ?? "unix"),
  local_port: int((it) => it.link.socket.localPort ?? it.port),
  connect_time: text((it) => clock(it.connectedAt)),
  request_time: text((it) => clock(it.requestAt)),
  wait: int(({ waitMs = 0 }) => Math.floor(waitMs / 1000)),
  wait_us: int(({ waitMs = 0 }) => Math.floor((waitMs % 1000) * 1000)),
  close_needed: int((it) => it.closeNeeded ?? false),
  ptr: text((it) => `${it.type}${it.id}`),
  link: text((it) => (it.partner === undefined ? "" : `${it.type === "C" ? "S" : "C"}${it.partner}`)),
  remote_pid: int((it) => it.pid ?? 0),
  tls: text(({ link: { socket } }) =>
    socket instanceof TLSSocket && !socket.destroyed
      ? `${socket.getProtocol() ?? ""}/${socket.getCipher().name}`
      : "",
  ),
  application_name: text((it) => fromUtf8(it.application ?? "")),
};

export function showClients({ clients, pools }: View): Buffer[] {
  const time = now();
  const port = pools.config.settings.listen_port;
  const of = ({ id, user, database, link, arrivedAt }: Visitor) =>
    ({ type: "C", id, user, database, link, port, connectedAt: arrivedAt }) as const;
  const rows: Connection[] = [
    ...[...clients.byId.values()].map(({ visitor, waitingSince, lease, idleSince, reported, requests }) => ({
      ...of(visitor),
      state: waitingSince === undefined ? "active" : "waiting",
      requestAt: waitingSince ?? lease?.changedAt ?? idleSince,
      waitMs: time - (waitingSince ?? time),
      partner: lease?.backend.pid,
      application: reported.map.get("application_name"),
      pins: requests.session.reasons,
    })),
    ...[...clients.atConsole].map(([it, application]) => ({
      ...of(it),
      state: "active",
      requestAt: time,
      application,
    })),
  ];
  return table(rows, { ...columns, pinned: text(({ pins }) => (pins ? describePins(pins) : undefined)) });
}

export function showServers({ pools }: View): Buffer[] {
  const rows = pools.all().flatMap(({ user, database, backends }) =>
    [...backends.keys()].map((backend): Connection => {
      const holding = backend.holder?.describe();
      return {
        type: "S",
        id: backend.pid,
        pid: backend.pid,
        user,
        database: database.name,
        state: serverStates[backend.state],
        link: backend.link,
        port: backend.address.port,
        connectedAt: backend.connectedAt,
        requestAt: holding?.since ?? backend.restingSince,
        closeNeeded: backend.closeNeeded !== undefined,
        partner: holding?.client,
        application: backend.reported.map.get("application_name"),
      };
    }),
  );
  return table(rows, columns);
}
