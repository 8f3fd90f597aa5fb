/** What is done to a backend between one client and the next (U1, U2). */
import { ServerError } from "../../wire/fields.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { takeWipe } from "../catalogue/inspection.js";
import { emptyQuery, type PoolMode } from "../config/settings.js";
import type { Pool } from "../pool/pool.js";
import { replay } from "../session/session.js";
import type { Values } from "../session/values.js";
import type { Backend } from "./backend.js";

/** The SQL that must run before this client has the backend, or "". */
export function resetBefore(pool: Pool, backend: Backend, client: number, mode: PoolMode): string {
  if (backend.lastClient === client || backend.lastClient === 0) return "";
  if (mode !== "session" && takeWipe(pool, backend)) return "DISCARD ALL";
  const { settings } = pool.context.config;
  return settings.server_reset_query_always ? settings.server_reset_query : "";
}

/** Gives an error if the settings are at fault. If the backend is, it is closed. */
export async function makeReady(
  backend: Backend,
  reset: string,
  check: string,
  settings: Values,
): Promise<ProtocolError | undefined> {
  let replaying = false;
  try {
    if (reset !== "") await backend.reset(reset);
    if (check !== "") await backend.ask(check === emptyQuery ? "" : check);
    replaying = true;
    await replay(backend, settings).catch(async (error: unknown) => {
      // A function may have left a setting that this login has no right to reset by name.
      if (!(error instanceof ServerError) || error.code !== "42501") throw error;
      backend.settings = undefined;
      await replay(backend, settings);
    });
  } catch (caught) {
    const { message, code } = asProtocolError(caught);
    // The last client's statement_timeout or temporary tables may be the cause, and another backend will do.
    const isTheClients = replaying && backend.isOpen && code !== "57014" && !message.includes("temp_buffers");
    if (isTheClients)
      return new ProtocolError(`this session's settings cannot be restored: ${message}`, code);
    backend.close(`it could not be made ready: ${message}`);
  }
  return undefined;
}

/** Gives back a backend that listened to its client's channels. The client does not wait for this. */
export async function stopListening(pool: Pool, backend: Backend): Promise<void> {
  backend.transition("own");
  try {
    await backend.ask("UNLISTEN *");
    await pool.recycle(backend, "");
  } catch (error) {
    backend.close(`it could not stop listening: ${asProtocolError(error).message}`);
  }
}
