import assert from "node:assert/strict";
import { OpenFile } from "../../dist/sqlite/broker/open-file.js";
import { Shutdown } from "../../dist/sqlite/broker/shutdown.js";
import { type Frame, frameAt, maxQueuedBytes, plainFrame, Type } from "../../dist/sqlite/transport/frames.js";
import type { Peer } from "../../dist/sqlite/scheduler/entry.js";
import { Scheduler } from "../../dist/sqlite/scheduler/scheduler.js";
import type { Sent } from "./calls.js";
import { Referee } from "./referee.js";
import type { Scene } from "./simulate.js";
import { SimulatedThread } from "./sql-thread.js";
import { Wire } from "./world.js";

interface Client {
  readonly pid: number;
  readonly maxWaiting: number;
  onFrame(frame: Frame): void;
  onEnd(goodbye: boolean): void;
}

/** One life of the broker: its real scheduler and its real shutdown, on simulated sockets and timers. */
export class SimulatedBroker {
  alive = true;
  /** The identity of the open file, as the real SQL thread keeps it. */
  fileId: string | null = null;
  sql: SimulatedThread | undefined;
  readonly #scene: Scene;
  readonly #scheduler: Scheduler;
  readonly #file: OpenFile;
  readonly #referee: Referee;
  readonly #hangUps = new Map<Peer, (goodbye: boolean) => void>();
  readonly #clients: Peer[] = [];
  #shutdown: Shutdown | undefined;
  #alarmAt = Infinity;
  #killed = false;

  constructor(scene: Scene) {
    const { world, disk } = (this.#scene = scene);
    const runner = {
      run: (job: readonly Sent[]) => {
        this.#referee.started(job);
        (this.sql ??= this.#startSql()).run(job);
      },
      pollProgress: () => this.sql?.pollProgress(),
      stop: (statement: number) => this.sql?.stop(statement),
    };
    this.#referee = new Referee(world, () => this.sql?.inTransaction ?? false);
    this.#scheduler = new Scheduler(disk.file, runner, () => world.now);
    this.#file = new OpenFile(this.#scheduler, this);
  }

  connect(caller: Client) {
    const { world } = this.#scene;
    const [up, down] = [new Wire(world), new Wire(world, world.pick(40, 300))];
    let inDoubt = false;
    let cutOff = false;
    const client: Peer = {
      pid: caller.pid,
      command: "simulated",
      maxWaiting: caller.maxWaiting,
      entries: new Map(),
      withholdGoodbye: () => {
        world.note("a goodbye was withheld");
        inDoubt = true;
      },
      send: (bytes) => {
        const frame = frameAt(Buffer.from(bytes), 0);
        this.#referee.answered(client, frame);
        down.send(() => {
          // What a killed broker had yet to hand to the kernel is lost.
          cutOff ||= this.#killed && world.chance(0.8);
          if (!cutOff) caller.onFrame(frame);
        });
      },
    };
    this.#clients.push(client);
    this.#hangUps.set(client, (goodbye) => down.send(() => caller.onEnd(goodbye && !inDoubt)));
    this.#file.attach(client);
    const arrive = (action: () => void) =>
      up.send(() => {
        if (!this.alive) return;
        action();
        this.#ringBy(world.now);
      });
    return {
      send: (frame: Sent) =>
        arrive(() => {
          if (this.#shutdown && this.#shutdown.phase !== "draining") return;
          this.#referee.received(client, frame);
          this.#scheduler.receive(client, frame);
        }),
      close: () =>
        arrive(() => {
          this.#hangUps.delete(client);
          this.#referee.left(client);
          this.#scheduler.leave(client);
          this.#file.detach(client);
        }),
    };
  }

  stop(withinMs: number) {
    const { world } = this.#scene;
    world.note("the broker was stopped");
    this.#referee.stopping = true;
    (this.#shutdown ??= new Shutdown(this.#scheduler, this.#file, () => world.now)).drainWithin(withinMs);
    this.#advance();
  }

  kill() {
    const { world, ledger } = this.#scene;
    world.note("the broker was killed");
    ledger.mishap("broker");
    this.#killed = true;
    this.sql?.die();
    this.#end(false);
  }

  /** For when every client has gone. */
  checkNothingLeaked() {
    const scheduler = this.#scheduler;
    for (const client of this.#clients)
      assert.equal(client.entries.size, 0, `a request of pid ${client.pid} leaked`);
    assert.deepEqual([scheduler.idle, scheduler.holder(), scheduler.wakeAt], [true, null, Infinity]);
    assert.equal(this.fileId, null, "the file is open for nobody");
    // Only a queue that counts no bytes at all has room for this.
    const probe: Peer = { pid: 0, command: "", maxWaiting: 1, entries: new Map(), send: () => undefined };
    scheduler.receive(probe, { ...frameAt(plainFrame(Type.write, 1), 0), end: maxQueuedBytes });
    assert.equal(probe.entries.size, 1, "the queue still counts requests that have gone");
  }

  #startSql() {
    const heard =
      <A extends unknown[]>(handle: (...news: A) => void) =>
      (...news: A) => {
        if (!this.alive) return;
        handle(...news);
        this.#advance();
      };
    return new SimulatedThread(this.#scene, this.fileId, {
      finished: heard((jobResult, answers) => {
        this.fileId = jobResult.fileId;
        if (jobResult.busy) this.#scene.world.note("the lock was held outside");
        if (jobResult.alone) this.#scene.world.note("a group started over");
        this.#referee.ended(answers.length);
        this.#scheduler.finished(jobResult, answers);
      }),
      progressed: heard((seen) => this.#scheduler.progressed(seen)),
      ended: heard((end) => {
        this.sql = undefined;
        this.#referee.ended(0);
        this.#scheduler.ended(end);
      }),
    });
  }

  #ringBy(at: number) {
    const { world } = this.#scene;
    if (at >= this.#alarmAt) return;
    this.#alarmAt = at;
    world.after(Math.max(at - world.now, 0), () => {
      if (this.#alarmAt !== at) return;
      this.#alarmAt = Infinity;
      if (this.alive) this.#advance();
    });
  }

  #advance() {
    const shutdown = this.#shutdown;
    if (shutdown) {
      shutdown.advance();
      if (shutdown.phase === "over") {
        this.sql?.die();
        this.#scheduler.ended({ how: "crashed", reason: "the broker was stopped" });
        this.#scheduler.abandon();
        this.#end(true);
        return;
      }
    } else {
      this.#file.closeIfUnused();
      this.#scheduler.advance();
      this.#referee.checkNobodyWaitsInVain(this.#scheduler.wakeAt);
    }
    this.#ringBy(Math.min(this.#scheduler.wakeAt, shutdown?.wakeAt ?? Infinity));
  }

  #end(goodbye: boolean) {
    this.alive = false;
    this.#scene.brokerGoneAt = this.#scene.world.now;
    for (const hangUp of this.#hangUps.values()) hangUp(goodbye);
  }
}
