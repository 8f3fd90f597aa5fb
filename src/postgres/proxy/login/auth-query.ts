import { printable } from "../../../core/text.js";
import { fromUtf8, int16, int32, message, sync, utf8, valueList } from "../../wire/messages.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { Request } from "../../wire/types.js";
import { consoleName } from "../config/entries.js";
import type { Database } from "../pool/database.js";
import type { Pools } from "../pool/pools.js";
import { replay } from "../session/session.js";

/** A custom auth_query seldom checks this, and a login that finds a backend open never reaches the server's own check. */
const expiredSql =
  "SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = $1 AND rolvaliduntil < pg_catalog.now()";

export function authUserOf(pools: Pools, database: Database): string {
  return database.entry.auth_user ?? pools.config.settings.auth_user;
}

export interface Account {
  /** The query may give another name than it was asked for, and that one counts. */
  readonly user: string;
  /** Undefined if there is none, or it has expired. */
  readonly secret: string | undefined;
}

/** The user as the server has it, or undefined if there is no such user. */
export async function queryAccount(
  pools: Pools,
  database: Database,
  user: string,
): Promise<Account | undefined> {
  const { auth_dbname, auth_query } = pools.config.settings;
  const name = database.entry.auth_dbname ?? auth_dbname;
  const source = name === "" ? database : name === consoleName ? undefined : pools.database(name);
  if (source?.disabled) {
    throw new ProtocolError(
      `${source === database ? "" : "authentication "}database "${printable(source.name)}" is disabled`,
      "57P03",
    );
  }
  const run = (sql: string, value: string): Buffer[] => [
    message(Request.parse, `\0${utf8(sql)}\0${int16(0)}`),
    message(Request.bind, `\0\0${int16(0)}${valueList([value])}${int16(0)}`),
    message(Request.execute, `\0${int32(2)}`),
    sync,
  ];
  try {
    if (name === consoleName) throw new Error(`cannot use the reserved "${name}" database as an auth_dbname`);
    if (!source) throw new Error(`authentication database "${name}" is not configured`);
    return await pools.pool(source, authUserOf(pools, database)).use(async (backend) => {
      // A client with the same user may have left a search_path or a role here, seen or unseen.
      if (backend.lastClient !== 0) await backend.reset("DISCARD ALL");
      await replay(backend, backend.baseline.with("client_encoding", "UTF8"));
      const [row, ...more] = await backend.converse(run(database.entry.auth_query ?? auth_query, utf8(user)));
      if (more.length > 0 || (row && (row.length !== 2 || !row[0]))) {
        throw new Error("it must give one row: a name and a secret");
      }
      const expired = await backend.converse(run(expiredSql, row?.[0] ?? ""));
      const secret = expired.length > 0 ? undefined : fromUtf8(row?.[1] ?? "") || undefined;
      return row && { user: fromUtf8(row[0] ?? ""), secret };
    });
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
