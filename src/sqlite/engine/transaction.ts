/** The requests of an interactive transaction, which holds the connection from `begin` to its end. */
import { bodyOf, type Frame } from "../transport/frames.js";
import type { Control } from "../transport/messages.js";
import { undo } from "./group-commit.js";
import { contentsOf } from "./receipts.js";
import { done, failed } from "./report.js";
import { outcomeOfFailedCommit } from "./write-connection.js";
import type { Writer } from "./writer.js";

export function begin(writer: Writer, request: Frame): Buffer {
  writer.connection.configure(request.flags);
  writer.begin();
  const { idempotencyKey } = contentsOf(request);
  const overtaken = idempotencyKey && writer.receipts.find(idempotencyKey, request);
  if (overtaken) {
    writer.connection.rollBack();
    return overtaken;
  }
  // It is stored if the transaction is, which is all that a caller who lost the COMMIT's answer has to learn.
  if (idempotencyKey) writer.receipts.keep(idempotencyKey, done(request, "true"));
  writer.forgetEarlierCalls();
  return done(request);
}

/** Like a write, a step that fails stores nothing. The transaction goes on, unless SQLite has ended it. */
export function step(writer: Writer, request: Frame): Buffer {
  const { connection } = writer;
  let steps;
  try {
    steps = writer.read(bodyOf(request), request.flags, true);
  } catch (error) {
    return failed(request, error, "not-started", connection.file);
  }
  let saved = false;
  try {
    connection.command("SAVEPOINT member").run();
    saved = true;
    const results = writer.run(steps, request.flags);
    connection.command("RELEASE member").run();
    return done(request, results);
  } catch (error) {
    if (saved) undo(writer, "member");
    else connection.rollBack();
    return failed(request, error, "rolled-back", connection.file);
  }
}

export function control(writer: Writer, request: Frame): Buffer {
  const { connection } = writer;
  let verb: Control | undefined;
  try {
    verb = bodyOf(request) as Control;
    if (verb === "savepoint") connection.command("SAVEPOINT nested").run();
    else if (verb === "release") connection.command("RELEASE nested").run();
    else if (verb === "undo") undo(writer, "nested");
    else if (verb === "commit") connection.commit();
    else connection.rollBack();
    return done(request);
  } catch (error) {
    connection.rollBack();
    return failed(
      request,
      error,
      verb === "commit" ? outcomeOfFailedCommit(error) : "rolled-back",
      connection.file,
    );
  }
}
