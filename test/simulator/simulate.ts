/**
 * A seeded simulation of the gate. The scheduler, the shutdown, the engine and SQLite are the real ones.
 * Time, sockets, pipes, the clients and every fault are simulated, so a seed replays exactly.
 */
import assert from "node:assert/strict";
import { SimulatedBroker } from "./broker.js";
import { SimulatedClient } from "./client.js";
import { Disk } from "./disk.js";
import { Ledger } from "./ledger.js";
import { World } from "./world.js";

const busyMs = 1500;
const restMs = 60_000;

/** Each seed leaves some faults out, and has others in plenty: one fault can hide another. */
function drawOdds(world: World) {
  const some = (odds: number) => world.pick(0, odds / 4, odds);
  return {
    transaction: some(0.3),
    turn: some(0.3),
    abort: some(0.3),
    failedCommit: some(0.2),
    failedStatement: some(0.02),
    crashAfterCommit: some(0.1),
    /** A COMMIT that reports success and stores nothing. The gate cannot survive it: it tests the checks. */
    lostCommit: 0,
    // The rest are for each 10 ms.
    clientDeath: some(0.05),
    outsideWriter: some(0.03),
    crash: some(0.08),
    stop: some(0.04),
  };
}

/** All that the actors of one simulation share. */
export class Scene {
  readonly world: World;
  readonly odds: ReturnType<typeof drawOdds>;
  readonly disk = new Disk();
  readonly ledger: Ledger;
  readonly clients: SimulatedClient[] = [];
  broker: SimulatedBroker | undefined;
  brokerGoneAt = -Infinity;

  constructor(seed: number, odds: Partial<Scene["odds"]>) {
    this.world = new World(seed);
    this.odds = { ...drawOdds(this.world), ...odds };
    this.ledger = new Ledger(this.world, this.disk);
  }

  reachBroker(connect: (broker: SimulatedBroker) => void) {
    this.world.after(1 + this.world.below(20), () => {
      if (this.world.now < this.brokerGoneAt + 10) return this.reachBroker(connect);
      if (!this.broker?.alive) this.broker = new SimulatedBroker(this);
      connect(this.broker);
    });
  }

  addClient(pauseMs: number) {
    const { world, odds } = this;
    const client = new SimulatedClient(this, this.clients.length + 1);
    this.clients.push(client);
    const work = () => {
      if (!client.alive || world.now >= busyMs) return;
      for (let burst = world.pick(1, 1, 2, 5); burst > 0; burst--)
        client.call(
          world.chance(odds.transaction) ? "transaction" : world.chance(odds.turn) ? "turn" : "write",
        );
      world.after(world.below(pauseMs), work);
    };
    world.after(world.below(pauseMs), work);
  }

  makeTrouble(pauseMs: number) {
    const { world, odds, broker, disk } = this;
    if (world.chance(odds.clientDeath)) {
      world.note("a client died");
      world.pick(...this.clients.filter((client) => client.alive)).die();
      this.addClient(pauseMs);
    }
    if (world.chance(odds.outsideWriter) && disk.lockOutside())
      world.after(world.below(150), () => disk.outside.exec("COMMIT"));
    if (!broker?.alive) return;
    if (world.chance(odds.crash)) this.crash();
    else if (world.chance(odds.stop)) broker.stop(world.pick(0, 50, 5000));
  }

  /** The broker is killed, or its SQL thread crashes. A supervisor that sees the latter may stop the rest. */
  crash() {
    const { world, broker } = this;
    if (!broker?.alive) return;
    if (world.chance(0.4)) return broker.kill();
    this.ledger.mishap("sql");
    broker.sql?.die();
    if (world.chance(0.4)) broker.stop(0);
  }

  play() {
    const { world, disk } = this;
    const count = 1 + world.below(8);
    const pauseMs = count * world.pick(20, 50, 150);
    for (let made = 0; made < count; made++) this.addClient(pauseMs);
    for (let at = 0; at < busyMs; at += 10)
      world.after(at + world.below(10), () => this.makeTrouble(pauseMs));
    this.#comeToRest();
    this.ledger.audit();
    for (const client of this.clients) if (client.alive) client.die();
    this.#comeToRest();
    if (this.broker?.alive) this.broker.checkNothingLeaked();
    assert(disk.lockOutside(), "the write lock leaked");
    if (!disk.observer.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'fairgate_receipts'").get()) return;
    const receipts = disk.observer
      .prepare("SELECT count(*) FROM fairgate_receipts WHERE session = ?")
      .pluck();
    for (const { session, widestWindow } of this.clients)
      assert((receipts.get(session) as number) <= widestWindow, "receipts piled up (R3)");
  }

  #comeToRest() {
    const restless = this.world.pass(restMs);
    if (this.world.failure) throw this.world.failure;
    assert(!restless, "the gate never came to rest");
  }
}

/** Gives the world as it ended. Throws, naming the seed, if an invariant was broken. */
export function simulate(seed: number, odds: Partial<Scene["odds"]> = {}) {
  const scene = new Scene(seed, odds);
  try {
    scene.play();
    return scene.world;
  } catch (cause) {
    const events = scene.world.trace.slice(-30).join("\n");
    const replay = `To replay it: SEED=${seed} npx vitest run test/simulator`;
    throw new Error(`Seed ${seed}: ${(cause as Error).message}\n${replay}\n\n${events}`, { cause });
  } finally {
    scene.broker?.sql?.die();
    scene.disk.remove();
  }
}

/** Runs `count` seeds from `first` on, and sums up what happened in them. */
export function simulateMany(first: number, count: number) {
  const seen = new Map<string, number>();
  for (let seed = first; seed < first + count; seed++)
    for (const [what, times] of simulate(seed).seen) seen.set(what, (seen.get(what) ?? 0) + times);
  return seen;
}
