const warned = new Set<string>();

export function gateIsOff(): boolean {
  return process.env.FAIRGATE?.toLowerCase() === "off";
}

/** Warns once for each file, up to a thousand files. `why` is a sentence, with no full stop. */
export function warnDirect(file: string, why: string): void {
  if (warned.has(file) || warned.size >= 1000) return;
  warned.add(file);
  process.emitWarning(`Writes to ${file} go straight to SQLite, with no fair queue. ${why}.`, {
    type: "FairgateWarning",
    code: "FAIRGATE_DIRECT",
  });
}
