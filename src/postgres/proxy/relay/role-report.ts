/** What one backend has said of its server's role, and has not yet been taken note of. */
import { type Role, roleFromStatus } from "../../hosts.js";
import type { Values } from "../session/values.js";

const readOnly = "default_transaction_read_only";

interface Session {
  readonly reported: Values;
  readonly settings: Values | undefined;
}

export class RoleReport {
  readonly #session: Session;
  #isNew = false;
  #isHinted = false;
  #answered: Role | undefined;

  constructor(session: Session) {
    this.#session = session;
  }

  /** The server has reported a new value of this setting. */
  noteStatus(name: string): void {
    if (name === "in_hot_standby" || name === readOnly) this.#isNew = this.#isHinted = true;
  }

  /** A server before PostgreSQL 14 reports no role, and has been asked. */
  noteAnswer(role: Role | undefined): void {
    this.#answered = role;
    this.#isNew = true;
  }

  /** For a backend that no client has: the role, if it may have changed and no setting of the session hides it. */
  take(): Role | undefined {
    if (!this.#isNew) return undefined;
    const { reported, settings } = this.#session;
    if (!settings || settings.map.has(readOnly)) return undefined;
    this.#isNew = this.#isHinted = false;
    return roleFromStatus(reported.map) ?? this.#answered;
  }

  /** For any backend: whether the role seems to have changed. That may be its client's own doing. */
  takeHint(): boolean {
    const isHinted = this.#isHinted && !this.#session.settings?.map.has(readOnly);
    this.#isHinted = false;
    return isHinted;
  }
}
