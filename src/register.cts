// CommonJS, so that `--require` can load it before anything else, in workers too. Under `fairgate run` it also
// reaches whatever old Node a child happens to use, which must still run.
import type * as Preload from "./sqlite/drivers/preload.js";

const underRun = process.env.FAIRGATE_RUN !== undefined;
const cannotLoad = !process.features.require_module || "permission" in process;
if ("Deno" in globalThis || "Bun" in globalThis || (underRun && cannotLoad)) {
  // These get only what the preloaded library gives.
} else if (process.features.require_module) {
  // eslint-disable-next-line @typescript-eslint/no-require-imports
  (require("./sqlite/drivers/preload.js") as typeof Preload).replaceDrivers();
} else {
  process.emitWarning(
    `This Node (${process.version}) cannot require an ES module, so its SQLite drivers take no turns.`,
    {
      type: "FairgateWarning",
      code: "FAIRGATE_DIRECT",
    },
  );
}
