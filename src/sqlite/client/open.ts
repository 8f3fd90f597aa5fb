import type { Database, OpenOptions } from "../../core/database.js";
import { withOutcome } from "../../core/errors.js";
import { canonicalFile, checkWritable, fileIdOf, fileProblem, inMemory } from "../file.js";
import { Type } from "../protocol/frames.js";
import { Channel } from "./channel.js";
import { SqliteDatabase } from "./database.js";
import { requestOf, unchanged } from "./requests.js";
import { minStartWaitMs, Route } from "./route.js";
import { type Settings, settingsFrom } from "./settings.js";

export async function openSqlite(target: string | URL, options: OpenOptions = {}): Promise<Database> {
  const settings = settingsFrom(options);
  const route = new Route(canonicalFile(target), settings);
  const channel = new Channel(route, settings.maxWaiting);
  try {
    if (settings.readonly) return await openToRead(route, channel, settings);
    await attach(route, channel, settings);
    return new SqliteDatabase(route, channel, settings);
  } catch (error) {
    channel.close();
    throw withOutcome(error, "not-started");
  }
}

async function openToRead(route: Route, channel: Channel, settings: Settings): Promise<Database> {
  route.fileId = route.file === inMemory ? null : fileIdOf(route.file);
  if (route.fileId === null)
    throw fileProblem(route.file, "there is no such file, and readonly: true creates none");
  const db = new SqliteDatabase(route, channel, settings);
  try {
    await db.get("SELECT 1 FROM sqlite_schema LIMIT 1");
    return db;
  } catch (error) {
    await db.close();
    throw error;
  }
}

/** Returns once the file exists, is a database, and is in WAL mode. */
async function attach(route: Route, channel: Channel, { call, flags }: Settings): Promise<void> {
  const { file } = route;
  if (file !== inMemory) checkWritable(file);
  await channel.connect();
  // A broker that has this very file open has checked it, so opening need not wait behind a long transaction.
  if (route.mode !== "gate" || route.brokerFileId === null || route.brokerFileId !== fileIdOf(file)) {
    const acquireTimeoutMs = call.acquireTimeoutMs && Math.max(call.acquireTimeoutMs, minStartWaitMs);
    await channel.request(requestOf(Type.attach, flags, undefined, { ...call, acquireTimeoutMs }, unchanged));
  } else {
    // The first call of a process compiles its whole path. In a crowd, that would hold up everybody's first write.
    await channel.request(requestOf(Type.ping, 0, undefined, call, unchanged)).catch(() => undefined);
  }
  route.fileId = fileIdOf(file);
}
