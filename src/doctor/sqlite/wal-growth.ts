import { type Finding, lines } from "../finding.js";
import { listed, size } from "../wording.js";
import { type Evidence, type Moment, shellWord } from "./evidence.js";
import { unknownPid } from "./locks.js";
import { whoIs } from "./processes.js";

/** Twice the size at which SQLite checkpoints by default. */
const backlogBytes = 8 * 2 ** 20;
/** Twice the size at which the gate has it start over. */
const largeBytes = 32 * 2 ** 20;

export function checkWalGrowth({ file, header, walBytes, samples, commands }: Evidence): Finding[] {
  const { all, last } = samples;
  const backlogOf = ({ index }: Moment) =>
    (index ? index.frames - index.checkpointedFrames : 0) * header.pageBytes;
  const stuck = all.every((moment) => backlogOf(moment) >= backlogBytes);
  if (!stuck && walBytes < largeBytes) return [];

  const markOf = ({ index, locks }: Moment, pid: number, slot: number) =>
    locks.readers.some((reader) => reader.pid === pid && reader.slot === slot)
      ? index?.readMarks[slot]
      : undefined;
  const lagging = last.locks.readers.filter(({ pid, slot }) => {
    const mark = markOf(last, pid, slot) ?? Infinity;
    const behindBytes = ((last.index?.frames ?? 0) - mark) * header.pageBytes;
    return behindBytes >= backlogBytes && all.every((moment) => markOf(moment, pid, slot) === mark);
  });
  const pids = [...new Set(lagging.map((reader) => reader.pid))];
  // To a shell, `kill 0` is its own process group.
  const named = pids.filter((pid) => pid !== unknownPid);
  const cause = !stuck
    ? "It is being reused, but the file never shrinks by itself."
    : pids.length > 0
      ? "It cannot shrink while a reader keeps an old snapshot open."
      : "Checkpoints are off, or readers that overlap keep them from finishing.";
  return [
    {
      id: "wal-growth",
      severity: stuck ? "warning" : "info",
      summary: `The WAL is ${size(walBytes)}. ${cause}`,
      evidence: [
        `${size(backlogOf(last))} of it is not yet in the database.`,
        ...listed(pids, (pid) => `${whoIs(pid, commands.get(pid))} reads from an old snapshot.`),
      ],
      fix: lines(
        pids.length > 0 && "# Make the reader finish its statement or end its transaction. If it is stuck:",
        named.length > 0 && `kill ${named.join(" ")}`,
        named.length < pids.length && `lsof ${shellWord(file)} # and kill the one that is stuck`,
        "# Writers wait while this empties the WAL:",
        `sqlite3 -cmd '.timeout 5000' ${shellWord(file)} 'PRAGMA wal_checkpoint(TRUNCATE)'`,
      ),
    },
  ];
}
