/** The console's commands that have yet to answer. Each console has at most one, which goes with it. */
import { ProtocolError } from "../../wire/protocol-error.js";
import type { ClientInfo } from "../relay/client-info.js";

interface Command {
  isOver(): boolean;
  resolve(): void;
  reject(error: ProtocolError): void;
}

export class PendingCommands {
  readonly #commands = new Map<ClientInfo, Command>();

  /** Rejects if the sender cancels it. */
  until(sender: ClientInfo, isOver: () => boolean): Promise<void> {
    return new Promise((resolve, reject) => this.#commands.set(sender, { isOver, resolve, reject }));
  }

  /** False if no command's sender has this key. */
  cancel(key: string): boolean {
    for (const [sender, command] of this.#commands) {
      if (sender.cancelKey !== key) continue;
      this.#commands.delete(sender);
      command.reject(new ProtocolError("canceling statement due to user request", "57014"));
      return true;
    }
    return false;
  }

  sweep(): void {
    for (const [sender, command] of this.#commands) {
      if (!sender.link.closed && !command.isOver()) continue;
      this.#commands.delete(sender);
      command.resolve();
    }
  }
}
