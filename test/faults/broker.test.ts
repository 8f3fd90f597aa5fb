import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { brokerPid, isGone } from "../support/brokers.js";
import { until } from "../support/processes.js";
import { errorsOfAKill, startLoad } from "./load.js";

test("when the broker is killed at random moments, every outcome is true, and exactlyOnce has no unknown", async () => {
  const load = await startLoad();
  for (let kills = 0; kills < 10; kills++) await load.killBroker();
  const { errors } = await load.audit();
  expect(errorsOfAKill).toEqual(expect.arrayContaining(Object.keys(errors)));
  expect(errors).toHaveProperty(["plain write: FAIRGATE_CONNECTION_LOST unknown"]);
});

test("when the broker is told to stop, or its folder is deleted, no caller sees an error", async () => {
  const load = await startLoad();
  for (const blow of ["SIGTERM", "delete", "SIGTERM", "delete"]) {
    const pid = await brokerPid(load.file);
    if (blow === "delete") rmSync(`${load.file}-gate`, { recursive: true });
    else process.kill(pid, blow);
    await until(() => isGone(pid));
    await load.untilEach("stored");
  }
  expect((await load.audit()).errors).toEqual({});
});
