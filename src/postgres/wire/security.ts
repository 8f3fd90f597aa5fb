/** What a connection asks of its server before it trusts it. It is plain data, so it can be sent to a shared proxy. */
import type { ConnectionOptions } from "node:tls";

export const authMethods = ["password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none"] as const;
export type AuthMethod = (typeof authMethods)[number];

export interface Security {
  /** As libpq's sslmode. Whether the certificate is checked is in `tls`. */
  readonly mode: "disable" | "allow" | "prefer" | "require";
  readonly tls?: ConnectionOptions | undefined;
  /** Under `prefer`, try again in the clear if TLS fails or the server has no rule for it. libpq does; PgBouncer does not. */
  readonly fallsBack?: boolean | undefined;
  /** A valid certificate will do, whatever host it is for. */
  readonly anyName?: boolean | undefined;
  /** The name of each server that is given by its IP address. */
  readonly names?: Readonly<Record<string, string>> | undefined;
  readonly noSni?: boolean | undefined;
  /** Begin with the TLS handshake, and ask nothing in the clear. */
  readonly direct?: boolean | undefined;
  readonly channelBinding?: "disable" | "prefer" | "require" | undefined;
  /** The ways in which the server may check a login. */
  readonly methods?: readonly AuthMethod[] | undefined;
  /** The system user that must be serving a Unix socket. */
  readonly peer?: string | undefined;
}

/** What both ends must agree on, by ALPN, when TLS is direct. */
export const alpnProtocol = "postgresql";

/** Reads libpq's require_auth: the methods to allow, or each with `!` the methods to refuse. Undefined if it is neither. */
export function readAuthMethods(text: string): readonly AuthMethod[] | undefined {
  if (text === "") return authMethods;
  const items = text.split(",");
  const mark = text.startsWith("!") ? "!" : "";
  const named = authMethods.filter((method) => items.includes(mark + method));
  if (named.length !== items.length) return undefined;
  return mark ? authMethods.filter((method) => !named.includes(method)) : named;
}
