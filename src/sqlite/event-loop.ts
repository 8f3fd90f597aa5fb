/** Names this thread's event loop, however many copies of this module it has loaded. Two containers may share a pid. */
export function loopName(): string {
  return ((globalThis as Record<symbol, string | undefined>)[Symbol.for("fairgate.loop")] ??= Math.random()
    .toString(36)
    .slice(2));
}

/** The same name as the queue's file has it, where 0 is for none. */
export function loopNumber(name: string | undefined): number {
  return parseInt(name?.slice(0, 6) ?? "", 36) || 0;
}
