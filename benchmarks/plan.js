// How long `fairgate plan` takes on a large repository, start-up included, and whether that grows with its size.
import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { leanEnvironment } from "../dist/bench/sqlite/run/child.js";
import { inScratch } from "./in-scratch.js";

const filesInService = 200;
const runs = 3;
const main = join(import.meta.dirname, "../dist/cli/main.js");

export const planTime = {
  load: "`fairgate plan` on 10,000 files",
  measure: () => inScratch(measure),
};

/** Services in TypeScript and Python by turns, each with a manifest, a Dockerfile, a pool of 2 and 3 kB source files. */
function* filesOf(index) {
  const name = `service${index}`;
  const [ending, line] =
    index % 2 ? ["py", "total = price * quantity\n"] : ["ts", "total = price * quantity;\n"];
  yield [
    `k8s/${name}.yaml`,
    `apiVersion: apps/v1\nkind: Deployment\nmetadata: { name: ${name} }\nspec:\n  template:\n    spec:\n      containers: [{ name: app, image: shop/${name} }]\n`,
  ];
  if (ending === "py") {
    yield [`${name}/requirements.txt`, "asyncpg\n"];
    yield [`${name}/Dockerfile`, "FROM python:3\nCMD uvicorn main:app\n"];
    yield [`${name}/db.py`, 'import asyncpg\nasyncpg.create_pool("postgres://db/shop", max_size=2)\n'];
  } else {
    yield [`${name}/package.json`, '{ "dependencies": { "pg": "8" } }'];
    yield [`${name}/Dockerfile`, "FROM node:22\nCMD node main.js\n"];
    yield [`${name}/db.ts`, 'import { Pool } from "pg";\nnew Pool({ host: "db", max: 2 });\n'];
  }
  for (let n = 4; n < filesInService; n++)
    yield [`${name}/src/part${n % 10}/file${n}.${ending}`, line.repeat(120)];
}

async function measure({ folder }) {
  writeFileSync(join(folder, ".gitignore"), "*.log\n.env\nbuild/\n");
  const seconds = new Map();
  let services = 0;
  for (const files of [1000, 10_000, 40_000]) {
    for (; services * filesInService < files; services++) {
      for (const [path, text] of filesOf(services)) {
        mkdirSync(dirname(join(folder, path)), { recursive: true });
        writeFileSync(join(folder, path), text);
      }
    }
    const samples = [];
    for (let run = 0; run < runs; run++) {
      const started = performance.now();
      const args = [main, "plan", folder, "--json", "--max-connections", "5000"];
      const { stdout } = await promisify(execFile)(process.execPath, args, { env: leanEnvironment() });
      samples.push((performance.now() - started) / 1000);
      const { steady } = JSON.parse(stdout).databases[0];
      if (steady !== services * 2) throw new Error(`It counted ${steady} connections, not ${services * 2}.`);
    }
    seconds.set(files, samples.sort((a, b) => a - b)[runs >> 1]);
  }
  const growth = seconds.get(40_000) / seconds.get(10_000);
  return {
    checks: [
      { target: "under 2 s", measured: `${seconds.get(10_000).toFixed(2)} s`, met: seconds.get(10_000) < 2 },
      {
        target: "4 times the files take at most 4.5 times as long",
        measured: `${growth.toFixed(1)} times`,
        met: growth <= 4.5,
      },
    ],
    details: [
      "| files | services | seconds |",
      "| --: | --: | --: |",
      ...[...seconds].map(([files, time]) => `| ${files} | ${files / filesInService} | ${time.toFixed(2)} |`),
    ].join("\n"),
  };
}
