import { expect, test } from "vitest";
import { readsInOneEvent, testLinks } from "./link-cases.js";

test.runIf(process.platform === "linux")("links that are ready together are read in one batch", async () => {
  expect(await readsInOneEvent()).toBe(3);
});

testLinks();
