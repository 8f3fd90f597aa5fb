/** A connection to the admin console. Like PgBouncer's, it takes simple queries only. */
import { codeOf, messageOf } from "../../../core/errors.js";
import { Fields } from "../../wire/fields.js";
import type { Peer } from "../../wire/link.js";
import { errorResponse, fatal, fromUtf8, message, readyIdle } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { Reply, Request } from "../../wire/types.js";
import type { ClientInfo } from "../relay/client-info.js";
import { Values } from "../session/values.js";
import { type Controls, runCommand } from "./commands.js";
import { pgbouncerVersion } from "./show.js";

/** Room for the certificates that a shared pool sends. */
const maxCommandBytes = 2 * 2 ** 20;

export const consoleSettings = new Values(
  Object.entries({
    server_version: `${pgbouncerVersion}/bouncer`,
    client_encoding: "UTF8",
    server_encoding: "UTF8",
    DateStyle: "ISO",
    TimeZone: "GMT",
    standard_conforming_strings: "on",
    is_superuser: "on",
  }),
);

export class Console implements Peer {
  readonly #controls: Controls;
  readonly #info: ClientInfo;
  readonly #isAdmin: boolean;
  #state: "open" | "running" | "skipping" = "open";

  constructor(controls: Controls, info: ClientInfo, isAdmin: boolean) {
    this.#controls = controls;
    this.#info = info;
    this.#isAdmin = isAdmin;
  }

  headBytes(_type: number, size: number): number {
    if (size > maxCommandBytes)
      throw new ProtocolError(`a message of ${size} bytes is too long for the console`);
    return size;
  }

  onMessage(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { link } = this.#info;
    if (this.#state === "running" || link.congested) return false;
    if (type === Request.terminate) link.destroy();
    else if (type === Request.sync) {
      this.#state = "open";
      link.send(readyIdle);
    } else if (this.#state === "skipping") return true;
    else if (type === Request.query) void this.#run(fromUtf8(new Fields(bytes, start, end).string()));
    else {
      this.#state = "skipping";
      link.send(errorResponse("ERROR", "0A000", "the console takes simple queries only"));
    }
    return true;
  }

  onMoreBytes(): void {
    // `headBytes` asks for every message whole.
  }

  onDrain(): void {
    this.#info.link.resume();
  }

  onFault(error: unknown): void {
    this.#info.link.hangUp(fatal(asProtocolError(error)));
  }

  onClose(): void {
    this.#controls.clients.leaveConsole(this.#info);
  }

  async #run(sql: string): Promise<void> {
    const { link } = this.#info;
    const { traffic } = this.#controls.pools.console;
    this.#state = "running";
    traffic.queries++;
    traffic.transactions++;
    try {
      const isEmpty = /^[\s;]*$/.test(sql);
      const replies = isEmpty
        ? [message(Reply.emptyQuery)]
        : await runCommand(this.#controls, sql, this.#info, this.#isAdmin);
      for (const reply of replies) link.send(reply);
    } catch (error) {
      const code = codeOf(error) === "FAIRGATE_CONFIG" ? "F0000" : asProtocolError(error).code;
      link.send(errorResponse("ERROR", code, messageOf(error)));
    }
    link.send(readyIdle);
    this.#state = "open";
    link.resume();
  }
}
