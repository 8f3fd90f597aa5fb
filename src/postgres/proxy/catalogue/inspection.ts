/** Ties each backend to the catalogue of its database. All pools that reach one database on one server share that. */
import { Fields } from "../../wire/fields.js";
import { query } from "../../wire/messages.js";
import { Reply, Request } from "../../wire/types.js";
import type { Backend } from "../relay/backend.js";
import { expect, type Expected } from "../relay/replies.js";
import { cachedSequencesSql } from "../session/questions.js";
import { Catalogue, checkSql } from "./catalogue.js";

/** As much of a pool as is needed here. */
interface Inspected {
  readonly context: {
    readonly config: {
      readonly settings: {
        readonly inspect_functions: boolean;
        readonly stateful_functions: readonly string[];
      };
    };
    readonly log: (text: string) => void;
  };
  readonly database: { readonly dbname: string };
  readonly label: string;
  readonly limits: { readonly mode: string };
}

/** A catalogue lives as long as one of its backends, or a pool that last used it. */
const catalogues = new Map<string, WeakRef<Catalogue>>();
const lastUsed = new WeakMap<Inspected, Catalogue>();
const forgotten = new FinalizationRegistry<string>((key) => {
  if (!catalogues.get(key)?.deref()) catalogues.delete(key);
});

/** Call this on a new backend, before it serves anybody. */
export async function inspect(pool: Inspected, backend: Backend): Promise<void> {
  const catalogue = (backend.catalogue = find(pool, backend));
  lastUsed.set(pool, catalogue);
  // In session mode a backend is reset between clients anyway.
  const reads = catalogueOf(pool, backend) !== undefined && pool.limits.mode !== "session";
  if (reads) await catalogue.refresh(backend);
  backend.cleanAt = catalogue.epoch;
  if (reads && !catalogue.isUnreadable) return;
  // A server that only speaks PostgreSQL's protocol may have no such catalog.
  catalogue.hasCachedSequences = (await backend.ask(cachedSequencesSql).catch(() => [])).length > 0;
}

/** What the pool's latest backend has shown. */
export function lastCatalogueOf(pool: Inspected): Catalogue | undefined {
  return lastUsed.get(pool);
}

/** Undefined where `inspect_functions` is off. */
export function catalogueOf(pool: Inspected, backend: Backend): Catalogue | undefined {
  const { inspect_functions, stateful_functions } = pool.context.config.settings;
  if (!inspect_functions) return undefined;
  const { catalogue } = backend;
  catalogue?.declare(stateful_functions);
  return catalogue;
}

function find(pool: Inspected, backend: Backend): Catalogue {
  const { host, port, ip } = backend.address;
  const version = parseInt(backend.reported.map.get("server_version") ?? "") * 10_000;
  const key = JSON.stringify([ip ?? host, port, pool.database.dbname, version]);
  let catalogue = catalogues.get(key)?.deref();
  if (!catalogue) {
    catalogue = new Catalogue(version, complaint(pool.context.log, pool.label));
    catalogues.set(key, new WeakRef(catalogue));
    forgotten.register(catalogue, key);
  }
  return catalogue;
}

function complaint(log: (text: string) => void, label: string): (problem: string) => void {
  return (problem) => {
    log(
      `cannot read the functions of ${label}: ${problem}. Until that works, a backend is wiped whenever it ` +
        "changes hands. inspect_functions = 0 turns both off",
    );
  };
}

/** Whether a function may have left something on the backend that nobody saw (CA2). The caller must then wipe it. */
export function takeWipe(pool: Inspected, backend: Backend): boolean {
  const catalogue = catalogueOf(pool, backend);
  if (!catalogue || (!catalogue.isUnreadable && backend.cleanAt === catalogue.epoch)) return false;
  backend.cleanAt = catalogue.epoch;
  return true;
}

/** Has the backend wiped before it next changes hands. */
export function needWipe(backend: Backend): void {
  backend.cleanAt = -1;
}

const check = query(checkSql);

/** Sends a check ahead of a client's transaction. */
export function sendCheck(backend: Backend, catalogue: Catalogue): void {
  let wasCancelled = false;
  const onReply: Expected["onReply"] = (type, bytes, start, end) => {
    if (type === Reply.dataRow) catalogue.onCheck(new Fields(bytes, start, end).valueList());
    else if (type === Reply.error) {
      catalogue.isStale = true;
      wasCancelled = backend.cancelling !== undefined;
    } else if (type === Reply.ready && wasCancelled) {
      // The request was meant for the statement behind this one.
      const { holder } = backend;
      void Promise.resolve(backend.cancelling).then(async () => {
        if (backend.holder === holder && backend.replies.first?.passes === "all") await backend.cancel();
      });
    }
  };
  backend.request(expect(Request.query, "none", { onReply }), check);
}
