import { Graph } from "../../postgres/proxy/catalogue/graph.js";
import { readObject } from "../../postgres/proxy/catalogue/objects.js";
import { type ObjectRow, objectsSql } from "../../postgres/proxy/catalogue/queries.js";
import { type Entry, report } from "../../postgres/proxy/catalogue/report.js";
import { readCatalog } from "../../servers/postgres.js";
import type { SqlSession } from "../../servers/session.js";

/** Undefined if this login may not read the catalogue, or that takes too long, which also ends the session. */
export async function readFunctions(session: SqlSession, version: number): Promise<Entry[] | undefined> {
  const rows = await readCatalog<ObjectRow>(session, objectsSql(version)).catch(() => undefined);
  const objects = rows?.map(readObject);
  return objects && report(objects, new Graph(objects, []));
}
