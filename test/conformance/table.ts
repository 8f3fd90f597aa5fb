/** Runs every case on the drivers of one language. */
import { afterAll, describe, test } from "vitest";
import { attached } from "./cases/attached.js";
import { deaths } from "./cases/deaths.js";
import { exclusive } from "./cases/exclusive.js";
import { files } from "./cases/files.js";
import { journals } from "./cases/journals.js";
import { siblings } from "./cases/siblings.js";
import { timeouts } from "./cases/timeouts.js";
import { transactions } from "./cases/transactions.js";
import { turns } from "./cases/turns.js";
import { type Driver, driversOf, type Way, ways } from "./drivers.js";
import { Pool } from "./peers.js";
import { type Journal, type Scene, sceneFor } from "./scene.js";

export interface Case {
  name: string;
  ways: Way[];
  /** Default: "wal" and "delete". */
  journals?: Journal[];
  /** It is slow, so it runs only in its first way, and on one driver of each language. */
  slow?: boolean;
  needs?: (driver: Driver) => boolean;
  /** It runs in all its ways on every driver, since it is about getting in. */
  entry?: boolean;
  run(scene: Scene): Promise<void>;
}

const cases = [turns, transactions, timeouts, deaths, siblings, exclusive, journals, attached, files].flat();

/**
 * Every driver runs every case in its first way. Once a connection is made, the ways differ little from one
 * version to the next, so one driver of each language runs the others. CONFORMANCE=all runs them on every driver.
 */
function runsIn(each: Case, driver: Driver, way: Way) {
  if (!each.ways.includes(way) || each.needs?.(driver) === false) return false;
  if (process.env.CONFORMANCE === "all") return true;
  if (each.slow) return driver.everyWay && way === each.ways[0];
  return driver.everyWay || each.entry || way === each.ways[0];
}

export function runTable(language: string) {
  describe.each(driversOf(language))("$name", (driver) => {
    const pool = new Pool(driver);
    afterAll(() => pool.end());
    describe.each(Object.keys(ways) as Way[])("%s", (way) => {
      for (const each of cases.filter((one) => runsIn(one, driver, way))) {
        for (const journal of each.journals ?? (["wal", "delete"] as const))
          test(`${each.name} (${journal})`, () => each.run(sceneFor(pool, way, journal)));
      }
    });
  });
}
