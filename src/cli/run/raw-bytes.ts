/** Node reads its arguments and variables as UTF-8, and spoils any that are not. A shell can put those back. */
import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";

export interface Invocation {
  readonly words: readonly string[];
  readonly env: NodeJS.ProcessEnv;
}

function rawEntries(part: string): Buffer[] {
  try {
    const entries = readFileSync(`/proc/self/${part}`, "latin1").split("\0").slice(0, -1);
    return entries.map((entry) => Buffer.from(entry, "latin1"));
  } catch {
    return [];
  }
}

/** Leaves the bytes where `raw` finds them. The x keeps a last newline. */
function setRaw(bytes: Buffer): string {
  const escaped = [...bytes].map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("");
  return `fairgate_raw=$(printf '${escaped}x');`;
}

const raw = '"${fairgate_raw%x}"';

/** The words must be the last of this process's own. */
export function withRawBytes({ words, env }: Invocation): Invocation {
  const given = rawEntries("cmdline").slice(-words.length);
  const spoiledVariables = rawEntries("environ").filter((entry) => {
    const [, name = "", value] = /^([a-z_]\w*)=(.*)$/is.exec(entry.toString()) ?? [];
    return !isUtf8(entry) && value !== undefined && env[name] === value;
  });
  const isSpoiled = (bytes: Buffer, at: number): boolean => !isUtf8(bytes) && bytes.toString() === words[at];
  if (spoiledVariables.length === 0 && !given.some(isSpoiled)) return { words, env };
  const script = [
    "unset FAIRGATE_START;",
    ...spoiledVariables.map((entry) => `${setRaw(entry)} export ${raw};`),
    // Each word in turn moves from the front to the back.
    ...given.map((bytes, at) =>
      isSpoiled(bytes, at) ? `${setRaw(bytes)} set -- "$@" ${raw}; shift;` : 'set -- "$@" "$1"; shift;',
    ),
    'exec "$@"',
  ];
  // Any user can read a command line, so the script is not on it.
  return {
    words: ["/bin/sh", "-c", 'eval "$FAIRGATE_START"', "fairgate", ...words],
    env: { ...env, FAIRGATE_START: script.join(" ") },
  };
}
