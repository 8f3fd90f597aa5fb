/** What one backend has said of its server's role, and has not yet been taken note of. */
import { type Role, roleFromStatus } from "../../hosts.js";
import type { Values } from "../session/values.js";

const readOnly = "default_transaction_read_only";

/** For `roleFromRow`. It gives what a new session would start with, whatever this one has set. */
export const hiddenRoleSql =
  "SELECT standby::pg_catalog.text, CASE WHEN standby THEN 'on' ELSE reset_val END " +
  `FROM pg_catalog.pg_is_in_recovery() AS standby, pg_catalog.pg_settings WHERE name = '${readOnly}'`;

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

  /** It must be asked for: a setting of the session may hide it, and before PostgreSQL 14 none is reported. */
  get isHidden(): boolean {
    const { reported, settings } = this.#session;
    return !settings || settings.map.has(readOnly) || !reported.map.has(readOnly);
  }

  /** The server has reported a new value of this setting. */
  noteStatus(name: string): void {
    if (name === "in_hot_standby" || name === readOnly) this.#isNew = this.#isHinted = true;
  }

  noteAnswer(role: Role | undefined): void {
    this.#answered = role;
  }

  /** For a backend that no client has: the role, if it may have changed and is known. */
  take(): Role | undefined {
    const [answered, isNew] = [this.#answered, this.#isNew];
    this.#answered = undefined;
    // A change behind the session's own setting is not reported when that setting goes.
    this.#isNew = this.isHidden;
    if (this.#isNew) return answered;
    this.#isHinted = false;
    return isNew ? roleFromStatus(this.#session.reported.map) : undefined;
  }

  /** For any backend: whether the role seems to have changed. That may be its client's own doing. */
  takeHint(): boolean {
    const isHinted = this.#isHinted && !this.#session.settings?.map.has(readOnly);
    this.#isHinted = false;
    return isHinted;
  }
}
