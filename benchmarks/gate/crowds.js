// Crowds of unedited programs under `fairgate run`, against the same programs on the stock driver.
import { noErrors, rate, row, slowly, wait } from "../writes.js";

// More writes than fit in the time, so that the load is steady to the end. A stock process may then wait for the
// whole run, so a longer run makes stock's worst wait longer: the quick form is the harder test.
const flatOut = "--processes 100 --writes 100000 --pause 0";
const scripts = "--client python --reconnect";

/** `seconds` is for each contender: in the quick form, and with `--full`. */
function crowd(load, flags, checks, { seconds = [4, 10], quickRivals = "stock", run } = {}) {
  const { measure } = row(load, flags, [...checks, noErrors], run);
  const allRivals = flags.includes(scripts) ? "stock" : "stock,stock-immediate,stock-retry";
  return {
    load,
    measure: (options) =>
      measure({
        processes: options.processes,
        seconds: options.seconds ?? seconds[options.full ? 1 : 0],
        contenders: options.contenders ?? `drop-in,${options.full ? allRivals : quickRivals}`,
      }),
  };
}

export const crowdRows = {
  "gate-crowd": crowd("100 Node processes, no pause", flatOut, [rate(1.7), wait("max", 15)]),
  "gate-slow-fsync": crowd("the same, 2 ms added to each fsync", flatOut, [rate(14), wait("max", 30)], {
    run: slowly,
  }),
  "gate-normal": crowd("the same at `NORMAL`, on the plain disk", `${flatOut} --synchronous normal`, [
    rate(0.8),
    wait("max", 10),
  ]),
  // In a larger crowd its retries starve the holder, but here stock-retry has the shortest stock wait by far.
  "gate-eight": crowd(
    "8 Node processes, no pause",
    "--processes 8 --writes 1000000 --pause 0",
    [rate(1.2), wait("max", 30)],
    { quickRivals: "stock,stock-retry" },
  ),
  "gate-start": crowd(
    "200 Node processes, 0–100 ms pause (the load of `npm start`)",
    "--processes 200",
    [rate(1.6), wait("p99", 10)],
    { seconds: [6, 6] },
  ),
  "gate-scripts": crowd(
    "200 Python scripts that reconnect for each write",
    `${scripts} --processes 200`,
    [rate(1.1), wait("max", 10)],
    { seconds: [5, 10] },
  ),
  "gate-scripts-thousand": crowd(
    "1,000 Python scripts that reconnect for each write",
    `${scripts} --processes 1000`,
    [rate(3), wait("max", 4)],
    { seconds: [10, 30] },
  ),
};
