/**
 * A `Client` that is not built on pg's JavaScript one, such as pg-native's or a test's, shows no socket and no messages.
 * This makes up the few that the pool needs, from what `query` answers. Nothing can be cancelled or checked through it.
 */
import { EventEmitter } from "node:events";
import { callbackOf, type Driver, type QueryObject, type Wire } from "./driver.js";
import { outline } from "./sql-text.js";

/** What pg.Pool itself asks of a client, and only when it needs it. */
interface Foreign {
  query?: (...args: unknown[]) => unknown;
  end?: (callback: () => void) => unknown;
  readyForQuery?: boolean;
}

type Answer = (error: Error | undefined, result?: unknown) => void;

export function standInWire(driver: Driver): Wire {
  const client = driver as Foreign;
  const wire = new EventEmitter();
  const query = client.query?.bind(client);
  const unanswered = new Set<Answer>();
  let status = "I";

  /** Tells the pool before the caller, as the server's messages would. */
  function answering(sql: unknown, callback: Answer): Answer {
    const answer: Answer = (error, result) => {
      if (!unanswered.delete(answer)) return;
      if (!stream.destroyed) {
        status = statusAfter(status, typeof sql === "string" ? sql : "", Boolean(error));
        if (error) wire.emit("errorMessage", error);
        wire.emit("readyForQuery", { status });
      }
      callback(error, result);
      client.readyForQuery = unanswered.size === 0;
      if (client.readyForQuery) driver.emit("drain");
    };
    unanswered.add(answer);
    return answer;
  }

  function send(first: unknown, rest: unknown[], callback: Answer): unknown {
    const object = typeof first === "object" ? (first as QueryObject | null) : undefined;
    const answer = answering(object ? object.text : first, callback);
    client.readyForQuery = false;
    try {
      if (typeof object?.submit === "function") return query?.(Object.assign(object, { callback: answer }));
      const [values] = rest.filter((each) => typeof each !== "function");
      const bare: unknown = object ? Object.create(object, { callback: { writable: true } }) : first;
      const result = query?.(bare, values, answer);
      if (result instanceof Promise) result.then(answer.bind(undefined, undefined), answer);
      return undefined;
    } catch (error) {
      unanswered.delete(answer);
      client.readyForQuery = unanswered.size === 0;
      throw error;
    }
  }

  client.query = (first, ...rest) => {
    const callback = callbackOf([first, ...rest]) as Answer | undefined;
    const submits = typeof (first as QueryObject | undefined)?.submit === "function";
    if (callback || submits) return send(first, rest, callback ?? (() => undefined));
    return new Promise((resolve, reject) => {
      send(first, rest, (error, result) => {
        if (error) reject(error);
        else resolve(result);
      });
    });
  };

  let ending = false;
  function end(): void {
    if (ending) return;
    ending = true;
    const ended = (): void => {
      stream.destroy(new Error("Connection terminated"));
    };
    const result = client.end?.(ended);
    if (result instanceof Promise) result.then(ended, ended);
  }

  const stream = Object.assign(new EventEmitter(), {
    destroyed: false,
    destroy(error: Error): void {
      if (stream.destroyed) return;
      stream.destroyed = true;
      process.nextTick(() => {
        for (const answer of unanswered) answer(error);
        stream.emit("close");
        end();
      });
    },
  });
  return Object.assign(wire, { stream, end }) as unknown as Wire;
}

/** The server's transaction status, as far as the statements' text tells it. */
function statusAfter(before: string, sql: string, failed: boolean): string {
  let status = before;
  const statements = outline(sql);
  for (const { head } of statements) {
    const ends = /^(commit|end|rollback|abort|prepare transaction) /.test(head);
    const goesOn = / (to|and chain) /.test(head);
    if (/^(begin|start) /.test(head) || (ends && goesOn)) status = "T";
    // A script that failed may not have got this far.
    else if (ends && (!failed || statements.length === 1)) status = "I";
  }
  return failed && status !== "I" ? "E" : status;
}
