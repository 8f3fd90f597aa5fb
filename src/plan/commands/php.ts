import { combine, plus } from "../model/figure.js";
import { Document } from "../files/document.js";
import { expandBraces } from "../files/interpolate.js";
import { mountedFiles } from "../files/mounts.js";
import { readSettings } from "../files/settings.js";
import { nothing, textOf, unknown, type Unknown, type Value } from "../model/value.js";
import { flag } from "./words.js";
import { counted, fileNamed, type Invocation, type Runner, uncounted, workers } from "./workers.js";

const stack = "php";

/** Each section's last value of a setting. A file that cannot be read may set it too. */
function bySection(files: readonly (Document | Unknown)[], names: RegExp, { env }: Invocation) {
  const values = new Map<string, Value>();
  for (const file of files) {
    if (!(file instanceof Document)) return new Map<string, Value>([["www", file]]);
    for (const { section, value } of readSettings(file).filter(({ name }) => names.test(name)))
      values.set(section || "www", expandBraces(value, env.read.bind(env)));
  }
  return values;
}

export const phpFpm: Runner = (invocation) => {
  const { argv, env, service, project, context } = invocation;
  const named = textOf(flag(argv, "-y", "--fpm-config"));
  const isOfficial = /^(php|wordpress)\b/.test(service.baseImage ?? service.image ?? "");
  const mounted = mountedFiles(service, /(php-fpm|pool)\.d\/[^/]*\.conf$|php-fpm\.conf$/, context.folder);
  // With no Dockerfile to say what an image holds, the project's own pool file is the best evidence.
  const isLaidOut =
    service.platform === "container" && (isOfficial || service.baseImage !== undefined || mounted.length > 0);
  const files = isLaidOut
    ? mounted
    : project.sources(/\.conf$/, /pm\.max_children/).map((path) => context.folder.read(path));
  const all = named ? [fileNamed(named, invocation), ...files] : files;
  const pools = bySection(all, /^pm\.max_children$/, invocation);
  // Images other than the official one take it from the environment.
  const variable = env.stated("PHP_FPM_PM_MAX_CHILDREN", "PHP_FPM_MAX_CHILDREN", "FPM_PM_MAX_CHILDREN");
  if (pools.size === 0) pools.set("www", isOfficial ? nothing : variable);
  const sizes = [...pools.values()].map((value) => counted(invocation, "pm.max_children", [value], 5));
  const setting = pools.size > 1 ? undefined : "pm.max_children = N";
  return workers(invocation, { stack, processes: sizes.reduce((a, b) => combine(plus, a, b)), setting });
};

/** mod_php. The official images keep Debian's prefork settings. */
export const apache: Runner = (invocation) => {
  const files = mountedFiles(invocation.service, /(apache2|httpd)\/.*\.conf$/, invocation.context.folder);
  const settings = bySection(files, /^(maxrequestworkers|maxclients)$/, invocation).values();
  const processes = counted(invocation, "MaxRequestWorkers", [...settings], 150);
  return workers(invocation, { stack, processes, setting: "MaxRequestWorkers N" });
};

export const php: Runner = (invocation) => {
  const { argv, project, context } = invocation;
  const words = argv.map((word) => textOf(word) ?? "");
  if (words.some((word) => word.startsWith("octane:")))
    return workers(invocation, {
      stack,
      processes: counted(invocation, "workers", [flag(argv, "--workers"), context.cores]),
    });
  const server = words.includes("horizon")
    ? "Horizon"
    : project.dependencyLike(/swoole|workerman|hyperf/)?.name;
  return server
    ? uncounted(invocation, `${server} starts workers of its own`, stack)
    : workers(invocation, { stack });
};

export const herokuPhp: Runner = (invocation) => {
  const sized = unknown("Heroku sets it from the dyno's memory");
  const processes = counted(invocation, "WEB_CONCURRENCY", [invocation.env.stated("WEB_CONCURRENCY"), sized]);
  return workers(invocation, { stack, processes });
};
