import { type Dialect, transactionSteps } from "../pool/database/dialect.js";
import type { MysqlConnection } from "./connection.js";
import { isAnswer, isConflict, isUndetermined } from "./errors.js";
import { migrate } from "./migrate.js";
import type { Server } from "./server.js";
import { command, type Step, Steps } from "./steps.js";

export function dialectOf(server: Server): Dialect {
  const steps = new Steps(server);
  const plain = transactionSteps(command);
  // TiDB refuses SERIALIZABLE.
  const isolated =
    server.flavor === "tidb"
      ? { ...plain.open, sql: "BEGIN OPTIMISTIC" }
      : { ...plain.open, before: command("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE") };
  return {
    mode: "mysql",
    name: "MySQL",
    pipelines: false,
    plain,
    isolated: { ...plain, open: isolated },
    // A savepoint replaces any other of its name.
    savepoint: (depth) => ({
      open: command(`SAVEPOINT fairgate${depth}`),
      keep: command(`RELEASE SAVEPOINT fairgate${depth}`),
      undo: [command(`ROLLBACK TO SAVEPOINT fairgate${depth}`)],
    }),
    stepOf: (sql, params, rows, place) => steps.one(sql, params, rows, place),
    scriptSteps: (script) => steps.script(script, false),
    migrate: (session, call, migrations) => migrate(session, call, migrations, steps),
    exchange: (connection: MysqlConnection, sent: readonly Step[], _, limitMs) =>
      connection.exchange(sent, limitMs),
    isAnswer,
    isConflict,
    isUndetermined,
    // The caller's retry loop looks for the deadlock's own code.
    notCommitted: (cause) => cause,
  };
}
