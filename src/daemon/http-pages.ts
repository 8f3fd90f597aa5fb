import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo, ListenOptions } from "node:net";
import { FairgateError, messageOf } from "../core/errors.js";
import { prometheusContentType } from "../core/prometheus.js";

/** A page's text, or undefined while there is none to give, which is a 503. */
export type Pages = Readonly<Record<`/${string}`, () => string | undefined>>;

/** Scrapers are few. The rest of the descriptors belong to the database's clients. */
const maxConnections = 32;
const silenceLimitMs = 10_000;

/** Serves plain-text pages, such as `/metrics`, by their paths. Port 0 takes any free one. `where` gives the address, or a bound socket. */
export async function servePages(port: number, where: () => ListenOptions | { fd: number }, pages: Pages) {
  const byPath = new Map(Object.entries(pages));
  const server = createServer(({ method, url = "" }, response) => {
    const page = byPath.get(url.split("?", 1).join());
    const answer = (status: number, text: string) => {
      response.writeHead(status, { "content-type": prometheusContentType, allow: "GET, HEAD" }).end(text);
    };
    if (!page) answer(404, `Try ${[...byPath.keys()].join(" or ")}.\n`);
    else if (method !== "GET" && method !== "HEAD") answer(405, "Use GET.\n");
    else {
      const text = page();
      answer(text === undefined ? 503 : 200, text ?? "Not ready.\n");
    }
  });
  server.maxConnections = maxConnections;
  server.setTimeout(silenceLimitMs);
  try {
    await once(server.listen(where()), "listening");
  } catch (cause) {
    const message = `Cannot serve metrics on port ${port}: ${messageOf(cause)}.`;
    throw new FairgateError("FAIRGATE_CONFIG", message, "not-started", { cause });
  }
  // A failed accept costs one scrape, and must not end the process.
  server.on("error", () => undefined);
  const bound = server.address() as AddressInfo;
  return {
    server,
    origin: `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`,
    close() {
      server.close().closeAllConnections();
    },
  };
}
