/** The functions that may change a session, as the proxy finds them. */
import type { Entry } from "../postgres/proxy/catalogue/report.js";
import { type Finding, lines } from "./finding.js";
import { counted, nameOf } from "./wording.js";

/** Through a console, there may be several databases. */
export type SessionFunction = Entry & { readonly database?: string };

const maxListed = 100;

export function checkSessionFunctions({
  functions = [],
}: {
  functions: readonly SessionFunction[] | undefined;
}): Finding[] {
  const known = functions.filter(({ handling }) => handling !== "unread");
  const unread = functions.filter(({ handling }) => handling === "unread");
  const keeping = known.filter(({ handling }) => handling === "keeps").length;
  const findings: Finding[] = [
    {
      id: "session-functions",
      severity: "info",
      summary:
        `${counted(known.length, "function or object", "functions and objects")} may leave state in a session. ` +
        "fairgate proxy and shared pools keep it with its client. Through any other transaction pooler, or a pool " +
        `in a process, it reaches the next.${keeping > 0 ? ` After ${keeping} of them, the proxy cannot share the client's connection.` : ""}`,
      evidence: list(known),
      fix: lines(
        "-- This is safe through any pool, and costs no round trip. In the transaction that needs it, use",
        "-- set_config(name, value, true), SET LOCAL, pg_advisory_xact_lock and ON COMMIT DROP.",
      ),
    },
    {
      id: "unread-functions",
      severity: "info",
      summary: `${counted(unread.length, "function")} cannot be read in full, so fairgate proxy may miss state that ${unread.length === 1 ? "it leaves" : "they leave"}.`,
      evidence: list(unread),
      fix: lines(
        "-- Say what each leaves: the names of its custom settings, or check, pin or none. For example:",
        "-- COMMENT ON FUNCTION name IS 'fairgate: app.tenant';",
        "-- Or in the proxy's [pgbouncer]: stateful_functions = name:app.tenant",
      ),
    },
  ];
  return findings.filter(({ evidence }) => evidence.length > 0);
}

function list(functions: readonly SessionFunction[]): string[] {
  const shown = functions.slice(0, maxListed).map(({ database, kind, name, detail }) => {
    const what = /^(function|view|operator|domain|event trigger)$/.test(kind) ? kind : `${kind} of`;
    return `${what} ${nameOf(name)}${database === undefined ? "" : ` in ${nameOf(database)}`}: ${detail}`;
  });
  return functions.length > maxListed ? [...shown, `and ${functions.length - maxListed} more`] : shown;
}
