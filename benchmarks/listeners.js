// Many clients LISTEN while another sends notifications at a steady rate. A delay runs from just before the NOTIFY is
// sent until a listener's driver reports it. All the listeners are in this process, so it includes their queueing here.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { count } from "../dist/bench/page/numbers.js";

const listeners = 1000;
const perSecond = 100;
const warmUpSeconds = 2;
const seconds = 10;
const targetMs = 100;
/** How long after the last NOTIFY one that has not come counts as missing. */
const graceMs = 5000;

export const listenerLoad = `${count(listeners)} listeners, ${perSecond} notifications a second`;

/** With `channels` at 1, every listener gets every notification. A direct connection for each is the peer. */
export async function measureListeners({ server, peer, ours }, channels) {
  const runs = {
    fairgate: await listen(ours.url, server, channels),
    "PgBouncer, in transaction mode": await listen(peer.url, server, channels, { seconds: 1, graceMs: 1000 }),
  };
  await server.admin("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'");
  runs.direct = await listen(server.url, server, channels);
  const { backends, lost, p99 } = runs.fairgate;
  const ms = (value) => (value === undefined ? "" : `${value.toFixed(1)} ms`);
  const lines = Object.entries(runs).map(
    ([name, run]) =>
      `| ${name} | ${count(run.backends)} | ${count(run.lost)} of ${count(run.due)} | ${ms(run.p50)} | ${ms(run.p99)} |`,
  );
  return {
    checks: [
      { target: "one backend", measured: count(backends), met: backends === 1 },
      { target: "none lost", measured: count(lost), met: lost === 0 },
      {
        target: `p99 under ${targetMs} ms`,
        measured: `${ms(p99)} (direct: ${ms(runs.direct.p99)})`,
        met: p99 < targetMs,
      },
    ],
    details: [
      "| | Backends that listen | Missing | p50 | p99 |",
      "| --- | --- | --- | --- | --- |",
      ...lines,
    ].join("\n"),
  };
}

async function listen(url, server, channels, limits = { seconds, graceMs }) {
  const clients = [];
  const sender = new pg.Client(server.url);
  const [first, total] = [warmUpSeconds * perSecond, (warmUpSeconds + limits.seconds) * perSecond];
  const sentAt = new Float64Array(total);
  const due = ((total - first) * listeners) / channels;
  const delays = new Float64Array(due);
  let heard = 0;
  const onNotification = ({ payload }) => {
    if (payload >= first) delays[heard++] = performance.now() - sentAt[payload];
  };
  try {
    await sender.connect();
    while (clients.length < listeners) {
      const wave = Array.from({ length: 50 }, () => new pg.Client(url).on("notification", onNotification));
      const start = clients.push(...wave) - wave.length;
      await Promise.all(
        wave.map((client, n) =>
          client.connect().then(() => client.query(`LISTEN c${(start + n) % channels}`)),
        ),
      );
    }
    const [{ backends }] = await server.admin(`SELECT count(*)::int AS backends FROM pg_stat_activity
      WHERE application_name = 'fairgate listeners' OR query ~ '^LISTEN c' AND state = 'idle'`);
    const start = performance.now();
    for (let n = 0; n < total; n++) {
      await sleep(start + (n * 1000) / perSecond - performance.now());
      // From when it was due, so that a sender that falls behind hides nothing.
      sentAt[n] = Math.min(performance.now(), start + (n * 1000) / perSecond);
      await sender.query(`NOTIFY c${n % channels}, '${n}'`);
      if (performance.now() - start > (total * 1000) / perSecond + limits.graceMs) break;
    }
    for (const until = performance.now() + limits.graceMs; heard < due && performance.now() < until;)
      await sleep(50);
    const sorted = delays.subarray(0, heard).sort();
    const at = (share) => sorted[Math.floor(share * (heard - 1))];
    return { backends, due, lost: due - heard, p50: at(0.5), p99: at(0.99) };
  } finally {
    await Promise.all([sender, ...clients].map((client) => client.end()));
  }
}
