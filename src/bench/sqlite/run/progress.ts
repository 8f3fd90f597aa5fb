import type { Observer } from "./measure.js";

/**
 * Shows progress from what the runner knows anyway, so the workers send nothing for it. A terminal has one
 * line, redrawn each second; a log gets a line for each phase, and another every ten seconds.
 */
export function showProgress(stream: NodeJS.WriteStream, severalCounts: boolean) {
  const clearLine = "\r\x1b[K";
  let now: { label: string; verb: string; since: number; done: number; processes: number } | undefined;
  const draw = () => {
    if (!now) return;
    const seconds = Math.round((Date.now() - now.since) / 1000);
    const line = `${now.label}, ${now.done} of ${now.processes} processes ${now.verb}, ${seconds} s`;
    stream.write(stream.isTTY ? clearLine + line : `${line}\n`);
  };
  const ticker = setInterval(draw, stream.isTTY ? 1000 : 10_000);

  const onProgress: Observer["onProgress"] = ({ contender, processes }, phase, done) => {
    if (now && done > 0) {
      now.done = done;
      return;
    }
    now = {
      label: `${contender}${severalCounts ? ` × ${processes}` : ""}: ${phase}`,
      verb: phase === "starting" ? "ready" : "done",
      since: Date.now(),
      done,
      processes,
    };
    ticker.refresh();
    if (stream.isTTY) draw();
    else stream.write(`${now.label}\n`);
  };
  const end = () => {
    clearInterval(ticker);
    if (stream.isTTY) stream.write(clearLine);
  };
  return { onProgress, end };
}
