// Compares the public surface of each entry in package.json's `exports` with its report in etc/.
// With --update, rewrites the reports. Reads dist/, so build first.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import { Extractor, ExtractorConfig } from "@microsoft/api-extractor";

const update = process.argv.includes("--update");
const root = join(import.meta.dirname, "..");
const packageJsonFullPath = join(root, "package.json");
const { name, exports } = JSON.parse(readFileSync(packageJsonFullPath, "utf8"));

// API Extractor cannot follow `export *` into an ambient module, so it is given node:sqlite as a file.
const cache = join(root, "node_modules/.cache/api-report");
const nodeSqlite = join(cache, "node-sqlite.d.ts");
const ambient = readFileSync(join(root, "src/sqlite/drivers/node-sqlite-types.d.ts"), "utf8");
mkdirSync(cache, { recursive: true });
writeFileSync(
  nodeSqlite,
  ambient
    .slice(ambient.indexOf("{") + 1, ambient.lastIndexOf("}"))
    .replaceAll("export class", "export declare class"),
);
const { compilerOptions } = JSON.parse(readFileSync(join(root, "tsconfig.json"), "utf8"));
const overrideTsconfig = {
  compilerOptions: { ...compilerOptions, paths: { "node:sqlite": [nodeSqlite] } },
  files: [nodeSqlite],
};

for (const [subpath, { types }] of Object.entries(exports)) {
  const entry = posix.join(name, subpath);
  if (!types) throw new Error(`package.json gives no "types" for ${entry}.`);

  const config = ExtractorConfig.prepare({
    packageJsonFullPath,
    configObject: {
      projectFolder: root,
      mainEntryPointFilePath: join(root, types),
      compiler: { overrideTsconfig },
      newlineKind: "lf",
      apiReport: {
        enabled: true,
        reportFileName: entry.replaceAll("/", "-"),
        reportFolder: join(root, "etc"),
        reportTempFolder: cache,
        includeForgottenExports: true,
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: "error" } },
        extractorMessageReporting: {
          default: { logLevel: "warning" },
          // The report shows these types too, though they have no name that users can import.
          "ae-forgotten-export": { logLevel: "none" },
          "ae-missing-release-tag": { logLevel: "none" },
          "ae-undocumented": { logLevel: "none" },
        },
      },
    },
  });

  const { succeeded, apiReportChanged } = Extractor.invoke(config, {
    localBuild: update,
    printApiReportDiff: true,
  });
  if (apiReportChanged && !update) console.error(`${entry} has changed. If that is meant, run: npm run api`);
  if (!succeeded) process.exitCode = 1;
}
