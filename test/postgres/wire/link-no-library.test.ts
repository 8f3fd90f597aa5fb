import { expect, test, vi } from "vitest";
import { readsInOneEvent, testLinks } from "./link-cases.js";

vi.stubEnv("FAIRGATE_EXTENSION", "/no/such/fairgate.so");

test("without the native library, Node reads each link by itself", async () => {
  expect(await readsInOneEvent()).toBe(1);
});

testLinks();
