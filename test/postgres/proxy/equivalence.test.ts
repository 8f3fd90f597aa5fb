import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { postgresBin } from "../../support/postgres.js";
import { caughtUp, type Pair, startPair } from "../../support/standby.js";
import { lacks } from "../../support/tools.js";
import { proxyForTest } from "./harness.js";
import { B, C, copyData, copyDone, D, E, P, Q, rawClient, S } from "./raw.js";

const clients = 3;

/** Everything of a session that a client can see. A custom setting may read '' for null. */
const look = `SELECT current_user, current_setting('work_mem'), current_setting('search_path'), current_setting('TimeZone'),
  current_setting('application_name'), coalesce(current_setting('app.tenant', true), ''), to_regclass('scratch') IS NULL,
  ARRAY(SELECT pg_listening_channels() ORDER BY 1), ARRAY(SELECT name FROM pg_cursors WHERE is_holdable),
  (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())`;

const statement = fc.oneof(
  fc.constant(look),
  fc.constantFrom(
    "BEGIN",
    "COMMIT",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT s",
    "ROLLBACK TO s",
    "SELECT 1 / (random() * 0)::int",
    "SELEC",
  ),
  fc.constantFrom(
    ...[
      "SET work_mem = '5MB'",
      "SET LOCAL work_mem = '6MB'",
      "RESET work_mem",
      "SET ROLE reader",
      "RESET ROLE",
    ],
    ...[
      "SET search_path = east",
      "SET search_path = west",
      "SET TIME ZONE 'Asia/Tokyo'",
      "SET application_name = 'named'",
    ],
    ...[
      "SET app.tenant = 'a'",
      "SELECT set_config('app.tenant', 'b', false)",
      "SELECT set_config('app.tenant', 'c', true)",
    ],
    ...["RESET ALL", "DISCARD ALL", "SELECT name FROM place"],
  ),
  fc.constantFrom(
    ...[
      "SELECT pg_advisory_lock_shared(1)",
      "SELECT pg_advisory_unlock_shared(1)",
      "SELECT pg_advisory_unlock_all()",
    ],
    ...["LISTEN a", "UNLISTEN *", "CREATE TEMP TABLE scratch AS SELECT 1", "DROP TABLE scratch"],
    ...["DECLARE c CURSOR WITH HOLD FOR SELECT generate_series(1, 9)", "FETCH c", "CLOSE c"],
    ...["PREPARE q AS SELECT 5", "EXECUTE q", "DEALLOCATE q", "DEALLOCATE a", "DEALLOCATE ALL"],
  ),
  fc.constantFrom(
    ...[
      "SELECT public.enter('d')",
      "SELECT public.enter('e')",
      "CALL public.become()",
      "SELECT public.leave()",
    ],
    ...[
      "TABLE public.entering",
      "INSERT INTO public.sink VALUES (1)",
      "SELECT public.take()",
      "SELECT public.give()",
    ],
    ...["PREPARE q AS SELECT public.enter('f')", "SELECT public.put('app.tenant', 'g')"],
  ),
  // "own" stands for a word that only this client uses.
  fc.constantFrom(
    "LISTEN own",
    "LISTEN own2",
    "UNLISTEN own",
    "NOTIFY own, 'x'",
    "NOTIFY own2, 'y'",
    "SELECT public.subscribe('own')",
  ),
);
const name = fc.constantFrom("", "a", "b");
const extended = fc.oneof(
  fc.tuple(name, statement).map(([name, sql]) => [["P", name, sql]]),
  fc.tuple(name, statement).map(([name, sql]) => [["P", name, sql], ["B", name], ["E"]]),
  name.map((name) => [["B", name], ["E"]]),
  name.map((name) => [["B", name], ["E"]]),
  name.map((name) => [["D", name]]),
  name.map((name) => [["C", name]]),
);
const batch = fc.oneof(
  {
    weight: 5,
    arbitrary: fc.array(statement, { minLength: 1, maxLength: 2 }).map((list) => [["Q", list.join("; ")]]),
  },
  {
    weight: 5,
    arbitrary: fc.array(extended, { minLength: 1, maxLength: 3 }).map((list) => [...list.flat(), ["S"]]),
  },
  {
    weight: 1,
    arbitrary: fc
      .constantFrom("1\n", "x\n")
      .map((line) => [["Q", "COPY public.sink FROM STDIN"], ["d", line], ["c"]]),
  },
);
const script = fc.array(batch, { minLength: 1, maxLength: 3 }).map((list) => list.flat());
const builders: Record<string, (...args: any[]) => Buffer> = {
  Q,
  P,
  B,
  D,
  E,
  C,
  S: () => S,
  d: copyData,
  c: copyDone,
};

const ending = [
  ["Q", "COMMIT"],
  ["Q", look],
];

/** A Parse that is skipped leaves the unnamed statement as it was, even in a failed transaction. */
const skippedParse = [
  ["P", "", "BEGIN"],
  ["B", ""],
  ["E"],
  ["P", "a", "SELEC"],
  ["P", "", "SELECT 1"],
  ["S"],
  ["D", ""],
  ["S"],
];

const schema = `CREATE ROLE reader; GRANT reader TO app; SET ROLE app; CREATE TABLE sink (n int);
  CREATE VIEW place AS SELECT 'public' AS name;
  CREATE SCHEMA east CREATE VIEW place AS SELECT 'east' AS name; CREATE SCHEMA west CREATE VIEW place AS SELECT 'west' AS name;
  CREATE FUNCTION put(name text, value text) RETURNS text LANGUAGE sql AS 'SELECT set_config(name, value, false)';
  CREATE FUNCTION enter(text) RETURNS text LANGUAGE sql AS $$SELECT public.put('app.tenant', $1)$$;
  CREATE PROCEDURE become() LANGUAGE plpgsql AS $$BEGIN SET work_mem = '7MB'; SET ROLE reader; END$$;
  CREATE FUNCTION leave() RETURNS void LANGUAGE plpgsql AS $$BEGIN RESET ROLE; RESET app.tenant; END$$;
  CREATE FUNCTION take() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock_shared(1)';
  CREATE FUNCTION give() RETURNS bool LANGUAGE sql AS 'SELECT pg_advisory_unlock_shared(1)';
  CREATE FUNCTION subscribe(text) RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE 'LISTEN ' || $1; END$$;
  CREATE VIEW entering AS SELECT enter('view');
  CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN SET app.tenant = 'trigger'; RETURN NULL; END$$;
  CREATE TRIGGER t AFTER INSERT ON sink EXECUTE FUNCTION fire()`;

const options = (numRuns: number) => ({
  seed: Number(process.env.SEED ?? 6),
  numRuns: Number(process.env.RUNS ?? numRuns),
});

describe.skipIf(lacks("PostgreSQL", postgresBin))(
  "random clients see just what a connection of their own shows",
  () => {
    let pair: Pair;
    let lastWord = 0;

    beforeAll(async () => {
      pair = await startPair({ hba: "host all all 127.0.0.1/32 trust" });
      await pair.primary.admin(schema);
      await caughtUp(pair.standby, pair.primary);
    });
    afterAll(() => pair?.remove());

    /** A client of the proxy, and its twin on the server. */
    async function twins(...ports: number[]) {
      const both = await Promise.all(ports.map((port) => rawClient(port)));
      const words = ports.map(() => `w${++lastWord}_`);
      return {
        async compare(messages: string[][]) {
          const [expected, got] = await Promise.all(
            both.map(async (client, side) => {
              const own = (text: string) => text.replace(/\bown/g, words[side]);
              const replies = await client.run(
                ...messages.map(([type, ...args]) => builders[type](...args.map(own))),
              );
              return replies.map((reply) => reply.replaceAll(words[side], "own"));
            }),
          );
          expect(got).toEqual(expected);
        },
        close: () => both.forEach(({ socket }) => socket.destroy()),
      };
    }

    describe.each(["primary", "standby"] as const)("on a %s", (role) => {
      const start = (size: number) =>
        proxyForTest(pair[role], {
          settings: {
            default_pool_size: size,
            min_pool_size: size,
            server_round_robin: 1,
            max_prepared_statements: 2,
          },
        });

      test("when they take turns", async () => {
        // Nobody may wait, since the others stand still meanwhile. Two more are for the listeners, and kept unpinned.
        const proxy = await start(clients + 2);
        const steps = fc.array(fc.tuple(fc.nat(clients - 1), script), {
          minLength: 1,
          maxLength: 40,
          size: "max",
        });
        const property = fc.asyncProperty(steps, async (steps) => {
          const all = await Promise.all(
            Array.from({ length: clients }, () => twins(pair[role].port, proxy.port)),
          );
          try {
            for (const [who, messages] of steps) await all[who].compare(messages);
            for (const client of all) await client.compare(ending);
          } finally {
            for (const client of all) client.close();
          }
        });
        await fc.assert(property, { ...options(15), examples: [[[[0, skippedParse]]]] });
      });

      test("when eight at once share three backends", async () => {
        const proxy = await start(3);
        const lives = fc.array(fc.array(script, { maxLength: 15, size: "max" }), {
          minLength: 8,
          maxLength: 8,
        });
        const property = fc.asyncProperty(lives, async (lives) => {
          const live = async (steps: string[][][]) => {
            const client = await twins(pair[role].port, proxy.port);
            try {
              for (const messages of [...steps, ending]) await client.compare(messages);
            } finally {
              client.close();
            }
          };
          await Promise.all(lives.map(live));
        });
        await fc.assert(property, options(8));
      });
    });
  },
);
