import { onTestFinished } from "vitest";
import { type Database, open, type OpenOptions } from "../../dist/index.js";
import { brokerStatus } from "../../dist/sqlite/control/broker-control.js";
import { until } from "./processes.js";

/** A handle that is closed when the test ends. */
export async function opened(file: string, options?: OpenOptions) {
  const db = await open(file, options);
  onTestFinished(() => db.close());
  return db;
}

/** The same in direct mode. */
export async function openedDirect(file: string, options?: OpenOptions) {
  process.env.FAIRGATE = "off";
  try {
    return await opened(file, options);
  } finally {
    delete process.env.FAIRGATE;
  }
}

/** Holds a transaction open, so that later writes queue up. Gives the function that commits it. */
export function hold(db: Database) {
  return new Promise<() => Promise<void>>((held, reject) => {
    const transaction = db.transaction(
      () =>
        new Promise<void>((release) =>
          held(() => {
            release();
            return transaction;
          }),
        ),
    );
    transaction.catch(reject);
  }).then((release) => {
    onTestFinished(() => release().catch(() => undefined));
    return release;
  });
}

export function untilWaiting(file: string, count: number) {
  return until(async () => (await brokerStatus(file)).stats?.waiting === count);
}

/** The error that a call fails with. */
export function failureOf(call: Promise<unknown>) {
  return call.then(
    () => Promise.reject(new Error("The call should have failed.")),
    (error) => error,
  );
}
