/** A backend that does nothing but listen. */
import { now } from "../../../core/alarm.js";
import { Fields } from "../../wire/fields.js";
import type { ProtocolError } from "../../wire/protocol-error.js";
import { Reply } from "../../wire/types.js";
import type { Backend, Holder, Holding } from "../relay/backend.js";
import { replaySql } from "../session/questions.js";
import { Values } from "../session/values.js";

export interface Notification {
  /** Of the backend that sent it. */
  readonly pid: number;
  readonly channel: string;
  readonly payload: string;
  readonly bytes: Buffer;
}

export function readNotification(bytes: Buffer, start: number, end: number): Notification {
  const fields = new Fields(bytes, start, end);
  const [pid, channel, payload] = [fields.int32(), fields.string(), fields.string()];
  return { pid, channel, payload, bytes: Buffer.from(bytes.subarray(start, end)) };
}

/** No encoding has a quote as the second byte of a character. */
export function listenSql(verb: "LISTEN" | "UNLISTEN", channels: Iterable<string>): string {
  return [...channels].map((channel) => `${verb} "${channel.replaceAll('"', '""')}";`).join("");
}

export class ListeningConnection implements Holder {
  readonly listens = true;
  readonly backend: Backend;
  onNotification: (notification: Notification) => void = () => undefined;
  onLost: (error: ProtocolError) => void = () => undefined;
  #channels: ReadonlySet<string>;

  /** Takes a leased backend at rest, which is listening to `channels`. */
  constructor(backend: Backend, channels: Iterable<string>) {
    this.backend = backend;
    this.#channels = new Set(channels);
    backend.holder = this;
  }

  /** Drops the settings of whoever had the backend, such as a role or a timeout. */
  async prepare(encoding: string): Promise<void> {
    const { backend } = this;
    const settings = new Map([
      ["client_encoding", encoding],
      ["application_name", "fairgate listeners"],
    ]);
    if (parseInt(backend.reported.map.get("server_version") ?? "") >= 14)
      settings.set("idle_session_timeout", "0");
    backend.settings = undefined;
    await backend.ask(`SET statement_timeout = 0; ${replaySql(undefined, new Values(settings))}`);
  }

  /** Before the server answers, it sends every notification that was committed before this call. */
  async listenTo(channels: ReadonlySet<string>): Promise<void> {
    const before = this.#channels;
    this.#channels = channels;
    const added = [...channels].filter((channel) => !before.has(channel));
    const dropped = [...before].filter((channel) => !channels.has(channel));
    await this.backend.ask(listenSql("UNLISTEN", dropped) + listenSql("LISTEN", added));
  }

  onReply(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === Reply.notification) this.onNotification(readNotification(bytes, start, end));
  }

  onMoreBytes(): void {
    // Only a client's rows come in parts.
  }

  /** It keeps nobody waiting, so it is never the longest holder. */
  describe(): Holding {
    return { client: 0, who: "the listeners' shared connection", pins: 0, since: now(), sql: "" };
  }
}
