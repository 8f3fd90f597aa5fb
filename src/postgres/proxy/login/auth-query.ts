import { fromUtf8, int16, int32, message, sync, utf8, valueList } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { Request } from "../../wire/types.js";
import type { Database } from "../pool/database.js";
import type { Pools } from "../pool/pools.js";
import { replay } from "../session/session.js";

/** A custom auth_query seldom checks this, and a login that finds a backend open never reaches the server's own check. */
const expiredSql =
  "SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = $1 AND rolvaliduntil < pg_catalog.now()";

export function authUserOf(pools: Pools, database: Database): string {
  return database.entry.auth_user ?? pools.config.settings.auth_user;
}

/** The user's secret as the server has it, or undefined if there is none or it has expired. */
export async function querySecret(
  pools: Pools,
  database: Database,
  user: string,
): Promise<string | undefined> {
  const { auth_dbname, auth_query } = pools.config.settings;
  const name = database.entry.auth_dbname ?? auth_dbname;
  const run = (sql: string): Buffer[] => [
    message(Request.parse, `\0${utf8(sql)}\0${int16(0)}`),
    message(Request.bind, `\0\0${int16(0)}${valueList([utf8(user)])}${int16(0)}`),
    message(Request.execute, `\0${int32(2)}`),
  ];
  try {
    const source = name === "" ? database : pools.database(name);
    if (!source) throw new Error(`auth_dbname ${name} is not in [databases]`);
    const rows = await pools.pool(source, authUserOf(pools, database)).use(async (backend) => {
      // A client with the same user may have left a search_path or a role here, seen or unseen.
      if (backend.lastClient !== 0) await backend.reset("DISCARD ALL");
      await replay(backend, backend.baseline.with("client_encoding", "UTF8"));
      const expired = await backend.converse([...run(expiredSql), sync]);
      const found = await backend.converse([...run(database.entry.auth_query ?? auth_query), sync]);
      return expired.length > 0 ? [] : found;
    });
    if (rows.length > 1 || (rows[0]?.length ?? 2) !== 2)
      throw new Error("it must give one row: a name and a secret");
    return fromUtf8(rows[0]?.[1] ?? "") || undefined;
  } catch (caught) {
    const error = asProtocolError(caught);
    if (error.code === "3D000" || error.code === "53300") {
      const text = error.code === "3D000" ? error.message : "no backend was free to check the login";
      throw new ProtocolError(text, error.code);
    }
    if (error.code === "57P03") throw new ProtocolError("the proxy cannot reach its server", error.code);
    // The cause is the operator's to read. This client has not yet shown who it is.
    pools.log(`auth_query failed for ${database.name}: ${error.message}`);
    throw new ProtocolError("the proxy could not look the user up; its log says why", "08006");
  }
}
