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
  readonly site: {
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

interface Tie {
  readonly catalogue: Catalogue;
  /** The catalogue's epoch when the backend was new, or last wiped. */
  cleanAt: number;
}

const links = new WeakMap<Backend, Tie>();
/** A catalogue lives as long as one of its backends, or a pool that last used it. */
const catalogues = new Map<string, WeakRef<Catalogue>>();
const lastUsed = new WeakMap<Inspected, Catalogue>();
const forgotten = new FinalizationRegistry<string>((key) => {
  if (!catalogues.get(key)?.deref()) catalogues.delete(key);
});

/** Call this on a new backend, before it serves anybody. */
export async function inspect(pool: Inspected, backend: Backend): Promise<void> {
  const found = link(pool, backend);
  // In session mode a backend is reset between clients anyway.
  if (catalogueOf(pool, backend) && pool.limits.mode !== "session") {
    await found.catalogue.refresh(backend);
    found.cleanAt = found.catalogue.epoch;
    if (!found.catalogue.isUnreadable) return;
  }
  // A server that only speaks PostgreSQL's protocol may have no such catalog.
  found.catalogue.hasCachedSequences = (await backend.ask(cachedSequencesSql).catch(() => [])).length > 0;
}

/** What the pool's latest backend has shown. */
export function lastCatalogueOf(pool: Inspected): Catalogue | undefined {
  return lastUsed.get(pool);
}

export function hasCachedSequences(backend: Backend): boolean {
  return links.get(backend)?.catalogue.hasCachedSequences ?? false;
}

/** Undefined where `inspect_functions` is off. */
export function catalogueOf(pool: Inspected, backend: Backend): Catalogue | undefined {
  const { inspect_functions, stateful_functions } = pool.site.config.settings;
  if (!inspect_functions) return undefined;
  const catalogue = links.get(backend)?.catalogue;
  catalogue?.declare(stateful_functions);
  return catalogue;
}

function link(pool: Inspected, backend: Backend): Tie {
  const { host, port, ip } = backend.address;
  const version = parseInt(backend.reported.map.get("server_version") ?? "") * 10_000;
  const key = JSON.stringify([ip ?? host, port, pool.database.dbname, version]);
  let catalogue = catalogues.get(key)?.deref();
  if (!catalogue) {
    catalogue = new Catalogue(version, complaint(pool.site.log, pool.label));
    catalogues.set(key, new WeakRef(catalogue));
    forgotten.register(catalogue, key);
  }
  const tie = { catalogue, cleanAt: catalogue.epoch };
  links.set(backend, tie);
  lastUsed.set(pool, catalogue);
  return tie;
}

function complaint(log: (text: string) => void, label: string): (problem: string) => void {
  return (problem) => {
    log(
      `cannot read the functions of ${label}: ${problem}. Until that works, a backend is wiped whenever it ` +
        "changes hands. inspect_functions = 0 turns both off",
    );
  };
}

/** Whether a function may have left something on the backend that nobody saw (CA2). */
export function mayHoldStrayState(pool: Inspected, backend: Backend): boolean {
  const catalogue = catalogueOf(pool, backend);
  return (
    catalogue !== undefined && (catalogue.isUnreadable || links.get(backend)?.cleanAt !== catalogue.epoch)
  );
}

export function noteClean(backend: Backend): void {
  const found = links.get(backend);
  if (found) found.cleanAt = found.catalogue.epoch;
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
