// Figures as the benchmarks' tables show them.

export function count(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

export function latency(ms: number): string {
  if (ms >= 999.5) return `${(ms / 1000).toFixed(1)} s`;
  return `${ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0)} ms`;
}

export function times(ratio: number): string {
  return `${ratio < 10 ? ratio.toPrecision(2) : count(ratio)}×`;
}
