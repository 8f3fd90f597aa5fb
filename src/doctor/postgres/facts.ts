/** What does not change from one moment to the next, and all that the checks are given. */
import { invariant } from "../../core/errors.js";
import type { Entry } from "../../postgres/proxy/catalogue/report.js";
import type { Limit } from "../../servers/budget.js";
import { readCatalog } from "../../servers/postgres.js";
import type { SqlSession } from "../../servers/session.js";
import type { Host } from "../host.js";
import type { Samples } from "../sampling.js";
import type { Activity } from "./activity.js";

export interface Role {
  readonly name: string;
  readonly canLogIn: boolean;
  readonly superuser: boolean;
  /** The superuser that initdb made, which must stay one. */
  readonly bootstrap: boolean;
  /** It reads every session's statistics, and is no superuser. */
  readonly monitor: boolean;
  readonly connectionLimit: number;
}

export interface Facts {
  readonly version: string;
  readonly versionNumber: number;
  readonly login: string;
  readonly database: string;
  readonly roles: readonly Role[];
  readonly databases: readonly { readonly name: string; readonly connectionLimit: number }[];
  /** From ALTER ROLE and ALTER DATABASE. Null stands for all. */
  readonly overrides: readonly { role: string | null; database: string | null; settings: string[] }[];
  /** Server-wide values of the timeouts. Null where this login's own value hides it. */
  readonly timeouts: Readonly<Record<string, string | null>>;
  readonly sharedBuffersBytes: number;
  readonly workMemBytes: number;
}

export interface Evidence {
  readonly facts: Facts;
  readonly budget: Limit;
  readonly host: Host;
  readonly samples: Samples<Activity>;
  /** The present, in detail. */
  readonly activity: Activity;
  readonly stuckMs: number;
  /** Undefined where the catalogue may not be read. */
  readonly functions: readonly Entry[] | undefined;
}

const factsSql = `
  SELECT split_part(current_setting('server_version'), ' ', 1) AS version,
    current_setting('server_version_num')::int AS "versionNumber",
    session_user AS login, current_database() AS database,
    (SELECT json_agg(role) FROM (
      SELECT rolname AS name, rolcanlogin AS "canLogIn", rolsuper AS superuser, oid = 10 AS bootstrap,
        NOT rolsuper AND pg_has_role(oid, 'pg_read_all_stats', 'usage') AS monitor,
        rolconnlimit AS "connectionLimit"
      FROM pg_roles ORDER BY rolname) role) AS roles,
    (SELECT json_agg(json_build_object('name', datname, 'connectionLimit', datconnlimit))
      FROM pg_database) AS databases,
    (SELECT coalesce(json_agg(json_build_object('role', rolname, 'database', datname, 'settings', setconfig)), '[]')
      FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole LEFT JOIN pg_database d ON d.oid = setdatabase
    ) AS overrides,
    (SELECT json_object_agg(name, CASE WHEN source NOT IN ('user', 'database', 'database user', 'client', 'session')
      THEN setting END) FROM pg_settings WHERE name LIKE '%timeout') AS timeouts,
    pg_size_bytes(current_setting('shared_buffers'))::float8 AS "sharedBuffersBytes",
    pg_size_bytes(current_setting('work_mem'))::float8 AS "workMemBytes"`;

export async function readFacts(session: SqlSession): Promise<Facts> {
  const [facts] = await readCatalog<Facts>(session, factsSql);
  invariant(facts, "a SELECT with no FROM gives a row");
  return facts;
}
