// After tsc, replaces the modules that clients and brokers start from with one file each, that holds their imports. Node's loader takes about
// 1 ms and 0.2 MB for a module, and a thousand processes each pay that.
import { dirname, join, relative } from "node:path";
import { build } from "esbuild";

const root = join(import.meta.dirname, "..");
const entries = [
  "sqlite/client/open",
  "sqlite/client/local-link",
  "better-sqlite3",
  "node-sqlite",
  "sqlite/drivers/preload",
  "sqlite/broker/broker-main",
  "sqlite/broker/sql-main",
  "plan/plan",
];

/** These stay modules of their own: they hold state or classes that must be one in a process, or find files by their place. */
const shared =
  /\/(core\/errors|queue\/histories|sqlite\/(driver|native|direct-mode|open-files)|broker\/program|drivers\/quiet|files\/document)\.js$/;

for (const entry of entries) {
  const outfile = join(root, "dist", `${entry}.js`);
  await build({
    entryPoints: [join(root, "src", `${entry}.ts`)],
    outfile,
    bundle: true,
    format: "esm",
    platform: "node",
    target: "node20",
    packages: "external",
    logLevel: "warning",
    plugins: [
      {
        name: "shared-modules",
        setup({ onResolve }) {
          onResolve({ filter: /^\./ }, ({ path, resolveDir, kind }) => {
            const source = join(resolveDir, path);
            if (kind !== "dynamic-import" && !shared.test(source)) return undefined;
            return { path: `./${relative(dirname(join(root, "src", entry)), source)}`, external: true };
          });
        },
      },
    ],
  });
}
