// Fails on a dependency that nothing uses, on an import that users would lack, and on an install that is too heavy.
// It reads dist/, so build first.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, join } from "node:path";
import ts from "typescript";

const maxPackages = 19;
const maxMegabytes = 12;

process.chdir(join(import.meta.dirname, ".."));
const read = (path) => readFileSync(path, "utf8");
const filesIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((path) => join(folder, path))
    .filter((path) => statSync(path).isFile());
const manifest = JSON.parse(read("package.json"));
const installed = {
  ...manifest.dependencies,
  ...manifest.optionalDependencies,
  ...manifest.peerDependencies,
};
const faults = [];

const needed = new Set();
for (const path of filesIn("dist").filter((file) => /\.c?[jt]s$/.test(file))) {
  const text = read(path);
  const imported = ts.preProcessFile(text).importedFiles.map(({ fileName }) => fileName);
  const required = [...text.matchAll(/\(import\.meta\.url\)\("([\w@][\w./-]*)"/g)].map(([, name]) => name);
  for (const specifier of [...imported, ...required].filter(
    (name) => !/^(\.|node:)/.test(name) && !isBuiltin(name),
  )) {
    const [name] = /^(@[^/]+\/)?[^/]+/.exec(specifier);
    needed.add(name);
    if (path.endsWith("ts")) needed.add(`@types/${name}`);
    if (!(name in installed) && name !== manifest.name)
      faults.push(`${path} imports ${name}, which users do not install.`);
  }
}
for (const name of Object.keys(manifest.dependencies))
  if (!needed.has(name)) faults.push(`Nothing in dist/ uses the dependency ${name}.`);

// A development dependency is imported, or its program is run.
const sources = execFileSync("git", ["grep", "-Ih", "", "--", ":!package*.json", ":!*.md", ":!*.txt"], {
  encoding: "utf8",
  maxBuffer: 2 ** 28,
});
const commands = `${Object.values(manifest.scripts).join("\n")}\n${read(".ci/run")}`.split(/\s+/);
for (const name of Object.keys(manifest.devDependencies)) {
  const { bin = {} } = JSON.parse(read(`node_modules/${name}/package.json`));
  const isRun = (typeof bin === "string" ? [name] : Object.keys(bin)).some((program) =>
    commands.includes(program),
  );
  const specifier = name.replace(/^@types\//, "");
  if (
    !isRun &&
    !(name in installed) &&
    !sources.includes(`"${specifier}"`) &&
    !sources.includes(`"${specifier}/`)
  )
    faults.push(`Nothing uses the development dependency ${name}.`);
}

// What an install holds before any driver: this package, and all that its dependencies need.
const { packages } = JSON.parse(read("package-lock.json"));
const folders = new Set(Object.keys(manifest.dependencies).map((name) => `node_modules/${name}`));
for (const folder of folders)
  for (const name of Object.keys({
    ...packages[folder].dependencies,
    ...packages[folder].optionalDependencies,
  }))
    folders.add([`${folder}/node_modules/${name}`, `node_modules/${name}`].find((path) => path in packages));
const [packed] = JSON.parse(execFileSync("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"]));
const files = [...packed.files.map(({ path }) => path), ...["native/build", ...folders].flatMap(filesIn)];
// As `du` counts it: each file and each folder takes whole blocks.
const blocks = files.reduce((sum, path) => sum + Math.ceil(statSync(path).size / 4096), 0);
const megabytes = ((blocks + new Set(files.map(dirname)).size) * 4096) / 1e6;
const weight = `${folders.size + 1} packages and ${megabytes.toFixed(1)} MB before any driver`;
if (folders.size + 1 > maxPackages || megabytes >= maxMegabytes)
  faults.push(`An install is too heavy: ${weight}.`);

console.log(faults.length > 0 ? faults.join("\n") : `An install holds ${weight}.`);
process.exitCode = faults.length > 0 ? 1 : 0;
