import { defineConfig } from "vitest/config";
import { tallyReporter } from "./scripts/tally-reporter.js";

const tally = process.env.TEST_TALLY;

// Tests of pure units import from src/. Tests that start real processes run dist/, which `npm test` builds first.
export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    reporters: tally ? ["default", tallyReporter(tally)] : ["default"],
    // Processes, not threads: POSIX locks, and so SQLite's, belong to a process.
    pool: "forks",
    // Most tests wait for much of their time, so two cores serve three.
    // On a server of the user's own, the files share one database.
    maxWorkers: process.env.FAIRGATE_TEST_MYSQL_URL ? 1 : 3,
    // Tests wait on events, so these only end a hang. They must hold on a loaded machine.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
