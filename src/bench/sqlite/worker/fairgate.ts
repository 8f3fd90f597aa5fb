import { open } from "../../../index.js";
import { claimed, type Connect } from "./connection.js";

export const connect: Connect = async ({ file, synchronous, contender }) => {
  const db = await open(file, { synchronous, fallback: false, broker: contender !== "local" });
  return {
    prepare(write) {
      if (write.kind === "batch") {
        return async (job) => {
          await db.batch(write.statements.map((sql) => ({ sql, params: [job], expectChanges: 1 })));
          return { changes: 1 };
        };
      }
      const { kind, sql, params } = write;
      return kind === "claim" ? () => db.get(sql, params).then(claimed) : () => db.run(sql, params);
    },
    verify() {
      if (db.mode === "direct") throw new Error(`${contender} ran direct, with no broker and no queue.`);
    },
    close: () => db.close(),
  };
};
