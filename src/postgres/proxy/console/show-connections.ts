/** SHOW CLIENTS, SERVERS and SOCKETS. */
import { TLSSocket } from "node:tls";
import { now } from "../../../core/alarm.js";
import type { Link } from "../../wire/link.js";
import { fromUtf8 } from "../../wire/messages.js";
import type { BackendState } from "../relay/backend.js";
import type { ClientInfo } from "../relay/client-info.js";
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
  application?: string | undefined;
  pins?: number;
  statements?: number;
  replication?: ClientInfo["replication"];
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

const laterColumns: typeof columns = {
  replication: text((it) => it.replication ?? "none"),
  prepared_statements: int((it) => it.statements ?? 0),
  id: int((it) => it.id),
};

/** Links have no buffer of their own to have a position in. */
const bufferColumns: typeof columns = {
  recv_pos: int(() => 0),
  pkt_pos: int(() => 0),
  pkt_remain: int(({ link }) => link.framer.missing),
  send_pos: int(() => 0),
  send_remain: int(() => 0),
  pkt_avail: int(() => 0),
  send_avail: int(({ link }) => link.socket.writableLength),
};

function clientRow({ pools }: View, info: ClientInfo, state: string): Connection {
  const { id, user, database, link, arrivedAt } = info;
  const port = pools.config.settings.listen_port;
  return { type: "C", id, user, database, state, link, port, connectedAt: arrivedAt, requestAt: arrivedAt };
}

function clientRows(view: View): Connection[] {
  const time = now();
  return [
    ...[...view.clients.byId.values()].map(
      ({ info, waitingSince, lease, idleSince, reported, requests }) => ({
        ...clientRow(view, info, waitingSince !== undefined ? "waiting" : lease ? "active" : "idle"),
        requestAt: waitingSince ?? lease?.changedAt ?? idleSince,
        waitMs: time - (waitingSince ?? time),
        partner: lease?.backend.id,
        application: reported.map.get("application_name"),
        pins: requests.session.pinReasons,
        statements: requests.statements.count,
      }),
    ),
    ...[...view.clients.replications.values()].map(({ info, server }) => ({
      ...clientRow(view, info, "active"),
      replication: info.replication,
      application: server.greeting.reported.get("application_name"),
    })),
    ...[...view.clients.atConsole].map(([info, application]) => ({
      ...clientRow(view, info, "idle"),
      requestAt: time,
      application,
    })),
  ];
}

function serverRows({ pools }: View): Connection[] {
  return pools.all().flatMap(({ user, database, backends }) =>
    [...backends.keys()].map((backend): Connection => {
      const holding = backend.holder?.describe();
      return {
        type: "S",
        id: backend.id,
        pid: backend.pid,
        user,
        database: database.name,
        state: serverStates[backend.state],
        link: backend.link,
        port: backend.address.port,
        connectedAt: backend.connectedAt,
        requestAt: holding?.since ?? backend.idleSince,
        closeNeeded: backend.closeNeeded !== undefined,
        partner: holding?.client,
        application: backend.reported.map.get("application_name"),
        statements: backend.prepared.size,
      };
    }),
  );
}

export function showClients(view: View): Buffer[] {
  const pinned = text<Connection>(({ pins }) => (pins ? describePins(pins) : undefined));
  return table(clientRows(view), { ...columns, pinned, ...laterColumns });
}

export function showServers(view: View): Buffer[] {
  return table(serverRows(view), { ...columns, ...laterColumns });
}

/** An active socket is in the middle of a message, or has bytes that wait to be taken or sent. */
export function showSockets(view: View, onlyActive: boolean): Buffer[] {
  const rows = [
    ...clientRows(view).map((row) => ({
      ...row,
      state: row.state === "waiting" ? "cl_waiting" : "cl_active",
    })),
    ...serverRows(view).map((row) => ({ ...row, state: `sv_${row.state}` })),
    ...[...view.loginHandler.logins.keys()].map((info) => clientRow(view, info, "cl_login")),
  ];
  const isActive = ({ link, state }: Connection): boolean =>
    state === "cl_waiting" || link.congested || link.framer.missing > 0;
  return table(onlyActive ? rows.filter(isActive) : rows, { ...columns, ...laterColumns, ...bufferColumns });
}
