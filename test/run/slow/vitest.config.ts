import { defineConfig } from "vitest/config";

// These need `scripts/install-test-tools.sh slow`.
export default defineConfig({
  test: {
    include: ["test/run/slow/*.slow.ts"],
    pool: "forks",
    fileParallelism: false,
    disableConsoleIntercept: true,
    testTimeout: 900_000,
    hookTimeout: 900_000,
  },
});
