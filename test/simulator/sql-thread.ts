import Sqlite from "better-sqlite3";
import { SharedProgress } from "../../dist/sqlite/broker/shared-progress.js";
import { Engine } from "../../dist/sqlite/engine/engine.js";
import { frameAt } from "../../dist/sqlite/transport/frames.js";
import type { RunnerEnd, RunnerListener } from "../../dist/sqlite/scheduler/runner.js";
import type { Sent } from "./calls.js";
import type { Scene } from "./simulate.js";
import { Wire } from "./world.js";

/**
 * One life of the SQL thread: the real engine, and the real memory that it shares with the main thread.
 * The engine is synchronous, so the rest of the world runs inside its statements and its commits.
 */
export class SimulatedThread {
  phase: "starting" | "ready" | "dead" = "starting";
  readonly #scene: Scene;
  readonly #listener: RunnerListener;
  readonly #progress = new SharedProgress();
  readonly #engine: Engine;
  readonly #wires: Record<"jobs" | "reports", Wire>;
  #connection: Sqlite.Database | undefined;
  #unsent: (() => void) | undefined;
  #job = 0;
  #awaited = false;
  #unreached: Sent[] = [];
  #statementMs = 0;
  #endsNow = false;

  constructor(scene: Scene, fileId: string | null, listener: RunnerListener) {
    const { world, disk } = (this.#scene = scene);
    const wire = () => new Wire(world);
    this.#wires = { jobs: wire(), reports: wire() };
    this.#listener = listener;
    const progress = {
      admit: () => {
        this.#statementMs = this.#unreached.shift()?.call?.statementMs ?? 0;
        return this.#progress.admit();
      },
      watch: <T>(statement: () => T) =>
        this.#progress.watch(() => {
          const result = statement();
          this.#endsNow = false;
          this.#spend(this.#statementMs, () => this.#endsNow);
          this.#mayFail("a statement");
          return result;
        }),
    };
    this.#engine = new Engine({ file: disk.file, fileId, busyMs: 0, progress });
    world.after(1 + world.below(30), () => {
      if (this.phase === "dead") return;
      this.phase = "ready";
      disk.intercept = (statement, run) => this.#intercept(statement, run);
      this.#unsent?.();
    });
  }

  get inTransaction() {
    return this.#connection?.inTransaction ?? false;
  }

  run(requests: readonly Sent[]) {
    this.#job++;
    this.#awaited = true;
    this.#progress.startJob();
    const send = () => this.#wires.jobs.send(() => this.#work(requests));
    if (this.phase === "starting") this.#unsent = send;
    else send();
  }

  pollProgress() {
    const job = this.#job;
    this.#scene.world.after(0, () => {
      const seen = this.phase === "ready" && this.#awaited && job === this.#job && this.#progress.look();
      if (seen) this.#listener.progressed(seen);
    });
  }

  stop(statement: number) {
    const { world } = this.#scene;
    // The worst moment for a statement to end is while the order to stop it is on its way.
    this.#endsNow = world.chance(0.4);
    world.after(world.below(2), () => {
      const stopped = this.phase === "ready" && this.#progress.stop(statement);
      this.#endsNow ||= stopped;
      world.note(stopped ? "a statement was stopped" : "a stop came too late");
    });
  }

  die(end: RunnerEnd = { how: "crashed", reason: "out of memory" }) {
    if (this.phase === "dead") return;
    const { world } = this.#scene;
    const told: RunnerEnd = this.phase === "starting" ? { how: "failed-to-start" } : end;
    world.note(`the SQL thread ended: ${told.how}`);
    this.phase = "dead";
    this.#connection?.close();
    this.#wires.reports.send(() => this.#listener.ended(told));
  }

  #work(requests: readonly Sent[]) {
    if (this.phase === "dead") return;
    this.#unreached = [...requests];
    try {
      const { answers, ...jobResult } = this.#engine.run(requests);
      if (jobResult.busy) this.#spend(20);
      if (this.phase !== "ready") return;
      this.#wires.reports.send(() => {
        this.#awaited = false;
        this.#listener.finished(
          jobResult,
          answers.map((answer) => frameAt(answer, 0)),
        );
      });
    } catch (error) {
      if (this.phase === "ready") throw error;
    }
  }

  #intercept(statement: Sqlite.Statement, run: () => unknown) {
    const { world, odds, ledger } = this.#scene;
    this.#connection = statement.database;
    if (statement.source === "ROLLBACK") return run();
    if (statement.source !== "COMMIT") {
      this.#mayFail(statement.source.split(" ", 1).join());
      return run();
    }
    this.#spend(world.below(2));
    if (world.chance(odds.failedCommit)) {
      const code = world.pick("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC");
      // When the fsync fails, the commit's frames are in the WAL, and may count after all.
      if (code === "SQLITE_IOERR_FSYNC" && world.chance(0.5)) run();
      this.#fail("COMMIT", code);
    }
    if (world.chance(odds.lostCommit)) return statement.database.exec("ROLLBACK");
    const result = run();
    ledger.readNewRows();
    if (world.chance(odds.crashAfterCommit)) this.#scene.crash();
    this.#spend(world.below(world.chance(0.1) ? 60 : 3));
    return result;
  }

  #spend(ms: number, over = () => false) {
    const { world } = this.#scene;
    world.pass(ms, () => this.phase === "dead" || over());
    if (world.failure) this.die();
    if (this.phase === "dead") throw new Error("The thread is dead.");
  }

  #mayFail(what: string) {
    const { world, odds } = this.#scene;
    if (world.chance(odds.failedStatement)) this.#fail(what, world.pick("SQLITE_FULL", "SQLITE_IOERR_WRITE"));
  }

  /** SQLite may undo the whole transaction after such an error, or leave it open. */
  #fail(what: string, code: string): never {
    const { world, ledger } = this.#scene;
    world.note(`${what} failed`, code);
    if (code === "SQLITE_IOERR_FSYNC") ledger.mishap("fsync");
    if (this.inTransaction && world.chance(0.5)) this.#connection!.exec("ROLLBACK");
    throw new Sqlite.SqliteError("injected", code);
  }
}
