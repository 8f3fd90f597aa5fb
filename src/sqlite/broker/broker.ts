import { statSync } from "node:fs";
import type { Socket } from "node:net";
import { Alarm, now } from "../../core/alarm.js";
import { isFreer } from "../../daemon/inheritance.js";
import type { Log } from "../../daemon/log.js";
import { type Frame, plainFrame, protocolVersion, Type } from "../transport/frames.js";
import type { BrokerStatus, Greeting } from "../transport/messages.js";
import { queueStatus } from "../control/queue-status.js";
import type { RunnerEnd } from "../scheduler/runner.js";
import { Scheduler } from "../scheduler/scheduler.js";
import type { Turns } from "../scheduler/turns.js";
import { hasRoomForClient, refuse } from "./admission.js";
import { type ClientListener, ClientSocket } from "./client-socket.js";
import { FileWatch, ownerOf } from "./file-watch.js";
import { OpenFile } from "./open-file.js";
import { joinQueue, removeUnsharedQueue } from "./queue.js";
import { drainMs, Shutdown } from "./shutdown.js";
import { SqlThread } from "./sql-thread.js";

export interface BrokerOptions {
  readonly file: string;
  readonly log: Log;
  /** Stop after this long with no client. */
  readonly idleExitMs: number;
}

/** It would only start another broker like this one. */
const starter = process.ppid;

/** Joins the clients' sockets, the scheduler and the SQL thread. */
export class Broker {
  readonly #options: BrokerOptions;
  readonly #scheduler: Scheduler;
  readonly #turns: Turns;
  readonly #sql: SqlThread;
  readonly #file: OpenFile;
  readonly #watch: FileWatch;
  readonly #clients = new Set<ClientSocket>();
  readonly #alarm = new Alarm(() => {
    this.#advance();
  });
  readonly #unflushed: ClientSocket[] = [];
  #wasOpen = false;
  #advanceDue = false;
  #emptySince = Infinity;
  #shutdown: Shutdown | undefined;
  #onOver: (() => void) | undefined;

  constructor(options: BrokerOptions) {
    this.#options = options;
    this.#sql = new SqlThread(options.file, {
      finished: (jobResult, answers) => {
        this.#scheduler.finished(jobResult, answers);
        if (jobResult.moved) this.stop("the database file was deleted or replaced", 0);
        if (this.#file.isOpen && !this.#wasOpen) this.#watch.look();
        this.#wasOpen = this.#file.isOpen;
        this.#advance();
      },
      progressed: (seen) => {
        this.#scheduler.progressed(seen);
        this.#advance();
      },
      ended: (end) => {
        this.#sqlEnded(end);
        this.#advance();
      },
    });
    this.#turns = joinQueue(options.file, () => {
      this.#advance();
    });
    this.#scheduler = new Scheduler(options.file, this.#sql, now, this.#turns);
    this.#file = new OpenFile(this.#scheduler, this.#sql);
    this.#watch = new FileWatch(options.file, () => {
      this.#followFile();
      if (ownerOf(options.file) !== undefined) this.#file.check();
      this.#advanceSoon();
    });
  }

  /** Starts the SQL thread ahead of the first job. Rejects if it cannot be started. */
  startSql(): Promise<void> {
    return this.#sql.start();
  }

  /**
   * Serves until it has stopped. `onDrained` is called once nothing more will be written, before the clients are told.
   * If that moment never comes, it gives false, and the process has to be killed.
   */
  async run(onDrained: () => void): Promise<boolean> {
    this.#emptySince = now();
    await new Promise<void>((resolve) => {
      this.#onOver = resolve;
      this.#advance();
    });
    this.#alarm.clear();
    this.#watch.close();
    const closed = await this.#sql.close();
    this.#scheduler.ended({ how: "crashed", reason: "the broker was stopped" });
    this.#scheduler.abandon();
    this.#turns.release();
    removeUnsharedQueue(this.#options.file, this.#scheduler.stats());
    if (closed) onDrained();
    await Promise.all([...this.#clients].map((client) => client.sayGoodbye()));
    return closed;
  }

  accept(socket: Socket): void {
    this.#followFile();
    const greeting: Greeting = {
      protocol: protocolVersion,
      pid: process.pid,
      fileId: this.#file.lastingId,
      supervised: this.#supervised,
    };
    if (!hasRoomForClient()) {
      refuse(socket, greeting, this.#clients.size);
      return;
    }
    const client = new ClientSocket(socket, this.#listener);
    this.#clients.add(client);
    client.send(plainFrame(Type.greeting, 0, greeting));
    this.#advanceSoon();
  }

  /** Takes no new work, finishes what is queued for up to `withinMs`, and ends. */
  stop(reason: string, withinMs = drainMs): void {
    if (!this.#shutdown) this.#options.log(`stopping: ${reason}`);
    (this.#shutdown ??= new Shutdown(this.#scheduler, this.#file, now)).drainWithin(withinMs);
    this.#advanceSoon();
  }

  /** `askers` are connections that are there only to ask for this. */
  status(askers = 0): BrokerStatus {
    const own = this.#scheduler.stats();
    const queue = queueStatus(this.#options.file);
    const holder = this.#scheduler.holder() ?? queue.holder;
    const stats = (queue.exists && queue.stats) || own;
    const inUse = Math.max(own.inUse, Number(holder !== null));
    // The broker has one place in the queue, which stands for all its requests.
    const waiting =
      own.waiting + Math.max((queue.stats?.waiting ?? 0) - Number(this.#scheduler.awaitsTurn), 0);
    Object.assign(stats, { inUse, idle: 1 - inUse, waiting });
    return { running: true, pid: process.pid, clients: this.#clients.size - askers, holder, stats };
  }

  get #supervised(): boolean {
    return this.#options.idleExitMs === Infinity;
  }

  readonly #listener: ClientListener = {
    onAttach: (client, limits) => {
      this.#file.attach(client);
      if (!this.#supervised && client.pid !== starter && isFreer(limits))
        this.stop(`pid ${String(client.pid)} can start one with fewer limits`, Infinity);
    },
    onFrame: (client, frame) => {
      this.#advanceSoon();
      this.#receive(client, frame);
    },
    onOutput: (client) => this.#unflushed.push(client),
    onClose: (client, fault) => {
      if (fault) this.#options.log(`cut off pid ${String(client.pid)}: ${fault}`);
      this.#clients.delete(client);
      this.#emptySince = now();
      this.#scheduler.leave(client);
      this.#file.detach(client);
      this.#advanceSoon();
    },
  };

  /** It must not act for a new owner with the old one's rights. What it makes is no more public than the database. */
  #followFile(): void {
    const { file } = this.#options;
    const owner = ownerOf(file);
    if (owner === undefined) return;
    if (owner !== process.geteuid?.()) this.stop("the database has a new owner");
    process.umask(~(statSync(file, { throwIfNoEntry: false })?.mode ?? 0o600) & 0o077);
  }

  #receive(client: ClientSocket, frame: Frame): void {
    const { type, id } = frame;
    if (type === Type.ping) client.send(plainFrame(Type.done, id));
    else if (type === Type.status) client.send(plainFrame(Type.done, id, this.status(1)));
    else if (type === Type.stop) this.stop(`asked by pid ${String(client.pid)}`);
    else if (type === Type.detach && !this.#file.detach(client)) client.send(plainFrame(Type.done, id));
    // What a broker ignores in its last moments is covered by its goodbye, and goes to the next one.
    else if (!this.#shutdown || this.#shutdown.phase === "draining") this.#scheduler.receive(client, frame);
  }

  #sqlEnded(end: RunnerEnd): void {
    this.#options.log("reason" in end ? `the SQL thread ended: ${end.reason}` : "a statement would not stop");
    // A deploy has removed its code, say. Clients then take their writes to a broker of their own.
    const othersMayWork = end.how === "broken" && (this.#sql.everReady || this.#supervised);
    this.#scheduler.ended(othersMayWork ? { how: "failed-to-start" } : end);
    if (end.how === "crashed") return;
    this.#scheduler.abandon();
    this.stop("it cannot run SQL", 0);
  }

  /** Waits for the other sockets that are ready now, so that their writes join the same group. */
  #advanceSoon(): void {
    if (this.#advanceDue) return;
    this.#advanceDue = true;
    setImmediate(() => {
      this.#advanceDue = false;
      this.#advance();
    });
  }

  #advance(): void {
    const shutdown = this.#shutdown;
    if (shutdown) {
      if (shutdown.phase !== "over") shutdown.advance();
      if (shutdown.phase === "over") this.#onOver?.();
      else this.#alarm.ringBy(Math.min(shutdown.wakeAt, this.#scheduler.wakeAt));
    } else {
      this.#file.closeIfUnused();
      this.#scheduler.advance();
      const exitAt = this.#clients.size > 0 ? Infinity : this.#emptySince + this.#options.idleExitMs;
      if (now() >= exitAt) this.stop("no client is left");
      this.#alarm.ringBy(Math.min(exitAt, this.#scheduler.wakeAt));
    }
    for (const client of this.#unflushed.splice(0)) client.flush();
  }
}
