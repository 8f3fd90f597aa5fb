/** A seed fixes the faults and the cuts, though not how the processes interleave. SEED gives others. */
export function seeded(offset = 0) {
  let state = Number(process.env.SEED ?? 1) * 7919 + offset;
  const below = (limit: number) => {
    state = (state + 0x9e3779b9) | 0;
    const mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    return Math.floor(((Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35) >>> 0) / 2 ** 32) * limit);
  };
  return { below, pick: <T>(items: readonly T[]) => items[below(items.length)] };
}

export type Random = ReturnType<typeof seeded>;
