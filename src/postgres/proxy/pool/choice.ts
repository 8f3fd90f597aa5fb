import type { Config } from "../config/config.js";
import type { Backend } from "../relay/backend.js";
import type { SequenceUsage } from "../relay/sequences.js";
import type { Values } from "../session/values.js";

/**
 * The index of the idle backend that remembers the borrower's sequences, else of one that has its settings, else of
 * the warmest, which is last.
 */
export function choose(
  idle: readonly Backend[],
  { id, wanted }: { readonly id: number; readonly wanted: Values | undefined },
  config: Config,
  sequenceUsage: SequenceUsage,
): number {
  const own =
    id === 0
      ? -1
      : idle.findLastIndex((backend) => backend.sequenceOwner === id && backend.lastClient === id);
  if (config.settings.server_round_robin) return sequenceUsage.everRead ? Math.max(own, 0) : 0;
  if (own >= 0) return own;
  const fitting = idle.findLastIndex((backend) => backend.settings?.key === wanted?.key);
  return fitting >= 0 ? fitting : idle.length - 1;
}
