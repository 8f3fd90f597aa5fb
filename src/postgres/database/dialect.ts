import { codeOf } from "../../core/errors.js";
import { type TransactionSteps, type Dialect, transactionSteps } from "../../pool/database/dialect.js";
import type { PostgresConnection } from "../pool/connection.js";
import { notCommitted } from "../pool/failures.js";
import { Exchange } from "./exchange.js";
import { migrate } from "./migrate.js";
import { command, scriptSteps, type Step, stepOf } from "./steps.js";

/** A name stands for its innermost savepoint, so one will do. */
const savepoint: TransactionSteps = {
  open: command("SAVEPOINT fairgate"),
  keep: command("RELEASE fairgate"),
  undo: [command("ROLLBACK TO fairgate"), command("RELEASE fairgate")],
};

export const postgres: Dialect = {
  mode: "postgres",
  name: "PostgreSQL",
  pipelines: true,
  plain: transactionSteps(command),
  isolated: transactionSteps(command, "BEGIN ISOLATION LEVEL SERIALIZABLE"),
  savepoint: () => savepoint,
  stepOf,
  scriptSteps: (script) => scriptSteps(script, false),
  migrate,
  exchange: (connection: PostgresConnection, steps: readonly Step[], shown, limitMs) =>
    new Promise((resolve, reject) => {
      const exchange = new Exchange(steps, shown, (error, results) => {
        if (error) reject(error);
        else resolve(results);
      });
      connection.send(exchange, shown, limitMs);
    }),
  isAnswer: (error) => "severity" in error,
  isConflict: (error) => ["40001", "40P01"].includes(codeOf(error)),
  notCommitted,
};
