// Reads what programs/record.h writes.
import { appendFileSync, closeSync, fstatSync, openSync, readSync, writeFileSync } from "node:fs";

const lineBytes = 128;

/** An answer's words are its tag, the time at which it was asked for, and its value or error. */
export type Event = { pid: number; us: number; kind: string; words: string[] };

export const nowUs = () => Number(process.hrtime.bigint() / 1000n);

export const isAnswer = ({ kind }: Event) =>
  ["committed", "read", "looked", "checkpointed", "error"].includes(kind);

export function createRecord(path: string) {
  const events: Event[] = [];
  writeFileSync(path, "");
  return {
    /** All that has happened so far. */
    events() {
      const file = openSync(path, "r");
      const bytes = Buffer.alloc(fstatSync(file).size - events.length * lineBytes);
      readSync(file, bytes, 0, bytes.length, events.length * lineBytes);
      closeSync(file);
      for (let at = 0; at + lineBytes <= bytes.length; at += lineBytes) {
        const [pid, us, kind, ...words] = bytes
          .toString("latin1", at, at + lineBytes)
          .trim()
          .split(" ");
        events.push({ pid: Number(pid), us: Number(us), kind, words });
      }
      return events;
    },
    mark(kind: string) {
      appendFileSync(path, `0 ${nowUs()} ${kind}`.padEnd(lineBytes - 1) + "\n");
    },
  };
}
