/** Python's handles, behind JavaScript's interface. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { root } from "../../support/processes.js";

const snake = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
const snakeKeys = (fields) =>
  fields?.constructor === Object
    ? Object.fromEntries(Object.entries(fields).map(([name, value]) => [snake(name), value]))
    : fields;
const camelOptions = (text: string) =>
  text.replace(/\b(\w+_timeout_ms|foreign_keys)\b/g, (name) =>
    name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()),
  );

function tag(this: any, name: string, json: unknown) {
  const value = this[name];
  if (Buffer.isBuffer(value)) return { $bytes: value.toString("hex") };
  if (typeof value === "bigint") return { $integer: String(value) };
  return typeof value === "number" && !Number.isSafeInteger(value) ? { $real: String(value) } : json;
}

function revive(_: string, value: any) {
  if (value?.$bytes !== undefined) return Buffer.from(value.$bytes, "hex");
  if (value?.$real) return Number(value.$real);
  if (!value?.$integer) return value;
  return Number.isSafeInteger(Number(value.$integer)) ? Number(value.$integer) : BigInt(value.$integer);
}

const resultOf = (result) => ({ ...result, lastInsertRowid: result.lastInsertRowid ?? undefined });

export function startPython(program: string, variables: object) {
  const env = {
    ...process.env,
    PYTHONPATH: join(root, "python"),
    FAIRGATE_BIN: join(root, "dist/cli/main.js"),
    FAIRGATE_NODE: process.execPath,
    ...variables,
  };
  const args = ["-W", "error::RuntimeWarning", join(import.meta.dirname, "peer.py")];
  const child = spawn(program, args, { env, stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const waiting: ((answer) => void)[] = [];
  createInterface({ input: child.stdout }).on("line", (line) => {
    const answer = JSON.parse(line, revive);
    waiting[answer.id]!(answer);
  });

  async function ask(handle: number, method: string, values: unknown[], options = {}) {
    child.stdin.write(
      `${JSON.stringify([waiting.length, handle, method, values, snakeKeys(options)], tag)}\n`,
    );
    const { value, error } = await new Promise<any>((resolve) => waiting.push(resolve));
    if (error) throw Object.assign(new Error(), error, { message: camelOptions(error.message) });
    return value;
  }

  return {
    async open(file: string, openOptions: object) {
      const handle = waiting.length;
      return {
        mode: await ask(handle, "open", [file], openOptions),
        run: async (sql, params, options) => resultOf(await ask(handle, "run", [sql, params], options)),
        get: async (sql, params, options) => (await ask(handle, "get", [sql, params], options)) ?? undefined,
        all: (sql, params, options) => ask(handle, "all", [sql, params], options),
        async batch(list, options) {
          const statements = Array.isArray(list) ? list.map(snakeKeys) : list;
          return (await ask(handle, "batch", [statements], options)).map(resultOf);
        },
        close: () => ask(handle, "close", []),
      };
    },
    async end() {
      child.kill();
      await exited;
    },
  };
}
