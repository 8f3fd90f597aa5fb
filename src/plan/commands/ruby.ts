import { Program } from "../code/program.js";
import { derive } from "../model/figure.js";
import { Document } from "../files/document.js";
import { readJson } from "../files/json.js";
import {
  type Call,
  doubted,
  firstStated,
  get,
  nothing,
  settle,
  textOf,
  traced,
  type Unknown,
  type Value,
} from "../model/value.js";
import { flag } from "./words.js";
import { counted, fileNamed, type Invocation, type Runner, uncounted, workers } from "./workers.js";

const stack = "ruby";

/** The calls that a server's configuration file makes. */
async function configured(named: Value, usual: string[], invocation: Invocation): Promise<Call[] | Unknown> {
  const path = textOf(named);
  if (named.kind === "unknown") return named;
  const files = (path ? [path] : usual).map((name) => fileNamed(name, invocation));
  const file = files.find((found) => found instanceof Document || (path && path !== "-"));
  if (!file) return [];
  const program = await Program.open("ruby", invocation.context, { env: invocation.env });
  const result = program.evaluate(file);
  return result.kind === "unknown" ? result : [...program.calls];
}

/** The argument of the last call to `method`. */
function argument(calls: Call[] | Unknown, method: string): Value {
  if (!Array.isArray(calls)) return calls;
  const call = calls.findLast(({ name }) => name === method);
  const value = call ? traced(settle(call.args[0]), [call.place]) : nothing;
  return call?.branch && value.kind !== "unknown" ? doubted(call) : value;
}

/** Threads share their process's pool, so only workers count. */
export const puma: Runner = async (invocation) => {
  const { argv, env, context } = invocation;
  const usual = [`config/puma/${textOf(env.read("RAILS_ENV")) ?? ""}.rb`, "config/puma.rb"];
  const calls = await configured(flag(argv, "-C", "--config"), usual, invocation);
  const queue = Array.isArray(calls) && calls.find(({ args }) => textOf(args[0]) === "solid_queue");
  if (queue) return uncounted(invocation, "Solid Queue forks workers of its own", stack, queue.place);
  let setting = firstStated(
    flag(argv, "-w", "--workers"),
    argument(calls, "workers"),
    env.usual("WEB_CONCURRENCY"),
  );
  if (textOf(setting) === "auto") setting = traced(context.cores, setting.from);
  const processes = counted(invocation, "workers", textOf(setting) === "" ? [] : [setting]);
  return workers(invocation, { stack, processes: derive(processes, (all) => Math.max(1, all)) });
};

export const rails: Runner = (invocation) =>
  /^s(erver)?$/.test(textOf(invocation.argv[1]) ?? "") ? puma(invocation) : workers(invocation, { stack });

export const unicorn: Runner = async (invocation) => {
  const calls = await configured(flag(invocation.argv, "-c", "--config-file"), [], invocation);
  const processes = counted(invocation, "worker_processes", [argument(calls, "worker_processes")]);
  return workers(invocation, { stack, processes });
};

export const passenger: Runner = (invocation) => {
  const { argv, env, context } = invocation;
  const file = fileNamed("Passengerfile.json", invocation);
  const filed = file instanceof Document ? get(readJson(file, context.notes), "max_pool_size") : nothing;
  const settings = [flag(argv, "--max-pool-size"), env.stated("PASSENGER_MAX_POOL_SIZE"), filed];
  return workers(invocation, { stack, processes: counted(invocation, "max-pool-size", settings, 6) });
};

export const sidekiqSwarm: Runner = (invocation) => {
  const settings = [invocation.env.stated("SIDEKIQ_COUNT"), invocation.context.cores];
  return workers(invocation, { stack, processes: counted(invocation, "SIDEKIQ_COUNT", settings) });
};
