import type { Database, OpenOptions } from "../../core/database.js";
import { withOutcome } from "../../core/errors.js";
import { canonicalFile, checkWritable, fileIdOf, fileProblem, inMemory } from "../file.js";
import { Type } from "../transport/frames.js";
import { Channel } from "./channel.js";
import { SqliteDatabase } from "./database.js";
import { requestOf, unchanged } from "./requests.js";
import { minStartWaitMs, Connector } from "./connector.js";
import { type Settings, settingsFrom } from "./settings.js";

export async function openSqlite(target: string | URL, options: OpenOptions = {}): Promise<Database> {
  const settings = settingsFrom(options);
  const connector = new Connector(canonicalFile(target), settings);
  const channel = new Channel(connector, settings.maxWaiting);
  try {
    if (settings.readonly) return await openToRead(connector, channel, settings);
    await attach(connector, channel, settings);
    return new SqliteDatabase(connector, channel, settings);
  } catch (error) {
    channel.close();
    throw withOutcome(error, "not-started");
  }
}

async function openToRead(connector: Connector, channel: Channel, settings: Settings): Promise<Database> {
  connector.fileId = connector.file === inMemory ? null : fileIdOf(connector.file);
  if (connector.fileId === null)
    throw fileProblem(connector.file, "there is no such file, and readonly: true creates none");
  const db = new SqliteDatabase(connector, channel, settings);
  try {
    await db.get("SELECT 1 FROM sqlite_schema LIMIT 1");
    return db;
  } catch (error) {
    await db.close();
    throw error;
  }
}

/** Returns once the file exists, is a database, and is in WAL mode. */
async function attach(connector: Connector, channel: Channel, { call, flags }: Settings): Promise<void> {
  const { file } = connector;
  if (file !== inMemory) checkWritable(file);
  await channel.connect();
  // A broker that has this very file open has checked it, so opening need not wait behind a long transaction.
  if (
    connector.mode !== "gate" ||
    connector.brokerFileId === null ||
    connector.brokerFileId !== fileIdOf(file)
  ) {
    const acquireTimeoutMs = call.acquireTimeoutMs && Math.max(call.acquireTimeoutMs, minStartWaitMs);
    await channel.request(requestOf(Type.attach, flags, undefined, { ...call, acquireTimeoutMs }, unchanged));
  } else {
    // The first call of a process compiles its whole path. In a crowd, that would hold up everybody's first write.
    await channel.request(requestOf(Type.ping, 0, undefined, call, unchanged)).catch(() => undefined);
  }
  connector.fileId = fileIdOf(file);
}
