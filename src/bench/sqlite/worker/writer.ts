// Goes round the plan's cycle of writes, on one connection or on a new one for each.
import { invariant } from "../../../core/errors.js";
import type { Plan } from "./protocol.js";
import type { Connect, Done, Perform } from "./connection.js";

export interface Writer {
  /** Gives undefined if the time limit passed while it was retrying, with nothing stored. */
  write(stopAt: number): ReturnType<Perform> | Promise<Done | undefined>;
  /** Throws unless the writer is what it claims to be. Called before and after the run. */
  verify(): unknown;
  close(): unknown;
}

type Step = (job: number, stopAt: number) => ReturnType<Writer["write"]>;

export async function openWriter(connect: Connect, plan: Plan): Promise<Writer> {
  if (!plan.reconnect) {
    const connection = await connect(plan);
    return {
      write: cycleThrough(plan.cycle.map((write) => connection.prepare(write))),
      verify() {
        connection.verify();
      },
      close: () => connection.close(),
    };
  }
  const steps = plan.cycle.map((write): Step => async (job, stopAt) => {
    const connection = await connect(plan);
    try {
      return await connection.prepare(write)(job, stopAt);
    } finally {
      await connection.close();
    }
  });
  return {
    write: cycleThrough(steps),
    async verify() {
      const connection = await connect(plan);
      connection.verify();
      await connection.close();
    },
    close: () => undefined,
  };
}

/** A write that fails has stored nothing, so the next one makes the same step again. */
function cycleThrough(steps: Step[]): Writer["write"] {
  const [first] = steps;
  invariant(first, "a cycle has a write");
  if (steps.length === 1) return (stopAt) => first(0, stopAt);
  let [done, job] = [0, 0];
  return async (stopAt) => {
    const result = await steps[done % steps.length]?.(job, stopAt);
    if (result) done++;
    job = result?.job ?? job;
    return result;
  };
}
