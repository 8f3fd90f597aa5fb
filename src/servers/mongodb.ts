import type * as mongodb from "mongodb";
import { FairgateError } from "../core/errors.js";
import type { Address } from "./address.js";
import { loadServerDriver } from "./driver.js";
import { cannotConnect, reasonOf, answerWithin } from "./failure.js";

/** One connection for commands. The driver keeps one more to each server, to watch it. */
export interface MongoSession {
  readonly address: Address;
  /** Runs a command on the database `admin`. */
  command<Reply>(command: mongodb.Document): Promise<Reply>;
  close(): Promise<void>;
}

export async function connectMongo(address: Address, timeoutMs: number): Promise<MongoSession> {
  const driver = loadServerDriver("mongodb", "MongoDB") as typeof mongodb;
  let client: mongodb.MongoClient | undefined;
  const close = async (): Promise<void> => {
    await client?.close(true).catch(() => undefined);
  };
  const abandon = (): void => void close();
  try {
    // The driver retries until its own timeout, and only then tells the cause, so that one must come first.
    const patienceMs = Math.ceil(timeoutMs * 0.8);
    client = new driver.MongoClient(address.url, {
      appName: "fairgate",
      maxPoolSize: 1,
      minPoolSize: 0,
      serverMonitoringMode: "poll",
      serverSelectionTimeoutMS: patienceMs,
      connectTimeoutMS: patienceMs,
      socketTimeoutMS: timeoutMs,
    });
    const admin = client.db("admin");
    const command = <Reply>(body: mongodb.Document) =>
      answerWithin(address, timeoutMs, admin.command(body), abandon) as Promise<Reply>;
    await command({ ping: 1 });
    return { address, command, close };
  } catch (error) {
    await close();
    if (error instanceof FairgateError) throw error;
    const reason = reasonOf(address, error);
    // A full MongoDB gives no reason, and neither does one that wants TLS.
    const hungUp = /connection .* closed|ECONNRESET|EPIPE|socket disconnected/.test(reason);
    throw cannotConnect(
      address,
      hungUp ? "it hung up with no answer. Either it is full, or tls= is not what it expects" : reason,
    );
  }
}
