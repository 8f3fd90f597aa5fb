import { combine, count, figure, plus } from "../figure.js";
import { Document } from "../files/document.js";
import { expandBraces } from "../files/interpolate.js";
import { mountedFiles } from "../files/mounts.js";
import { readSettings } from "../files/settings.js";
import { firstStated, nothing, textOf, type Unknown, type Value } from "../value.js";
import { flag } from "./words.js";
import { fileNamed, type Invocation, placesOfCommand, type Runner, workers } from "./workers.js";

const stack = "php";

/** Each section's last value of a setting. A file that cannot be read may set it too. */
function bySection(
  files: readonly (Document | Unknown)[],
  names: RegExp,
  { env }: Invocation,
): Map<string, Value> {
  const values = new Map<string, Value>();
  for (const file of files) {
    if (!(file instanceof Document)) return new Map([["www", file]]);
    for (const { section, name, value } of readSettings(file)) {
      if (names.test(name))
        values.set(
          section || "www",
          expandBraces(value, (variable) => env.read(variable)),
        );
    }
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
  const pools = bySection(
    named ? [fileNamed(named, invocation), ...files] : files,
    /^pm\.max_children$/,
    invocation,
  );
  // Images other than the official one take it from the environment.
  const variable = firstStated(
    ...["PHP_FPM_PM_MAX_CHILDREN", "PHP_FPM_MAX_CHILDREN", "FPM_PM_MAX_CHILDREN"].map((name) =>
      isOfficial ? nothing : env.stated(name),
    ),
  );
  if (pools.size === 0) pools.set("www", variable);
  const usual = figure(5, placesOfCommand(invocation), "PHP-FPM's default pm.max_children");
  const processes = [...pools.values()]
    .map((value) => count(value, "pm.max_children", usual))
    .reduce((a, b) => combine(plus, a, b));
  return workers(invocation, {
    stack,
    processes,
    setting: pools.size > 1 ? undefined : "pm.max_children = N",
  });
};

/** mod_php. The official images keep Debian's prefork settings. */
export const apache: Runner = (invocation) => {
  const files = mountedFiles(invocation.service, /(apache2|httpd)\/.*\.conf$/, invocation.context.folder);
  const [setting = nothing] = bySection(files, /^(maxrequestworkers|maxclients)$/, invocation).values();
  const usual = figure(150, placesOfCommand(invocation), "Apache's MaxRequestWorkers in Debian");
  return workers(invocation, {
    stack,
    processes: count(setting, "MaxRequestWorkers", usual),
    setting: "MaxRequestWorkers N",
  });
};

export const php: Runner = (invocation) => {
  const words = invocation.argv.map((word) => textOf(word) ?? "");
  const from = placesOfCommand(invocation);
  if (words.includes("horizon"))
    return workers(invocation, {
      stack,
      processes: figure("unknown", from, "Horizon starts the workers of config/horizon.php"),
    });
  if (!words.some((word) => word.startsWith("octane:"))) return workers(invocation, { stack });
  return workers(invocation, {
    stack,
    processes: count(firstStated(flag(invocation.argv, "--workers"), invocation.context.cores), "workers"),
  });
};

/** Heroku sizes PHP-FPM from the dyno's memory. */
export const herokuPhp: Runner = (invocation) => {
  const sized = figure(
    "unknown",
    placesOfCommand(invocation),
    "Heroku sets the workers from the dyno's memory, unless WEB_CONCURRENCY does",
  );
  return workers(invocation, {
    stack,
    processes: count(invocation.env.stated("WEB_CONCURRENCY"), "WEB_CONCURRENCY", sized),
  });
};
