/** Decides how a client must show who it is, and has it do so. */
import { printable } from "../../../core/text.js";
import type { Conversation } from "../../wire/conversation.js";
import { type Credentials, kindOfSecret } from "../../wire/credentials.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { type Config, isLoopback } from "../config/config.js";
import { consoleName } from "../config/entries.js";
import { type Check, hbaCheck } from "../config/hba.js";
import type { Database } from "../pool/database.js";
import type { Pools } from "../pool/pools.js";
import type { ClientInfo } from "../relay/client-info.js";
import { PasswordChecks, tryReplication } from "./ask-server.js";
import { type Account, authUserOf, queryAccount } from "./auth-query.js";
import { askPassword, byMd5, byPassword, byScram } from "./challenges.js";
import { identityFault } from "./identity.js";

/** The client is told only that it failed. `reason` is for the log. */
export class LoginFailed extends ProtocolError {
  readonly reason: string;

  constructor(user: string, reason: string, way: "password" | "peer" | "certificate" = "password") {
    super(
      `${way} authentication failed for user "${printable(user, 63)}"`,
      way === "password" ? "28P01" : "28000",
    );
    this.reason = reason;
  }
}

export function noSuchDatabase(name: string): ProtocolError {
  return new ProtocolError(`no such database: ${printable(name, 63)}`, "3D000");
}

export class Authenticator {
  readonly #pools: Pools;
  readonly #checks = new PasswordChecks();

  constructor(pools: Pools) {
    this.#pools = pools;
  }

  /** Gives what the login has shown of the password, if anything. Throws if the client may not come in. It may give the client another user. */
  async authenticate(conversation: Conversation, info: ClientInfo): Promise<Credentials | undefined> {
    const { config } = this.#pools;
    const { user: given, address } = info;
    const mode = config.settings.client_tls_sslmode;
    if (address !== undefined && !info.hasTls && (mode === "require" || mode.startsWith("verify"))) {
      throw new ProtocolError("SSL required", "28000");
    }
    if (config.settings.auth_type === "any") return undefined;
    const { hba, settings } = config;
    if (settings.auth_type === "hba" && !hba.some((rule) => rule.method !== "reject" && rule.covers(info)))
      throw noRule();
    const database = this.#databaseFor(info);
    const queries = database !== undefined && authUserOf(this.#pools, database) !== "";
    const listed = config.secrets.get(given);
    let account: Account | undefined =
      listed === undefined ? undefined : { user: given, secret: listed || undefined };
    if (queries) account ??= await queryAccount(this.#pools, database, given);
    // The rules are for the user that the client would become.
    const user = (info.user = account?.user ?? given);
    const check = checkFor(config, info);
    const { method } = check;
    if (method === "reject") throw noRule();
    const way = method === "cert" ? "certificate" : method === "peer" ? method : undefined;
    const fault = way && identityFault(check, info, config);
    if (fault !== undefined) throw new LoginFailed(given, fault, way);
    const trusts = method === "trust" || way !== undefined;
    if (config.asksServer) return this.#askServer(conversation, info, database, trusts);
    if (trusts && account) return undefined;
    if (trusts) throw new LoginFailed(given, "there is no such user", way);

    const secret = account?.secret;
    // Under md5, a SCRAM secret takes SCRAM. An unknown user is asked as most of the known ones would be.
    const isScram =
      secret === undefined ? queries || isMostlyScram(config) : kindOfSecret(secret) === "scram";
    let shown: Credentials | undefined;
    if (method === "password") shown = await byPassword(conversation, user, secret);
    else if (method === "md5" && !isScram) shown = await byMd5(conversation, user, secret, given);
    else shown = await byScram(conversation, user, secret, settings.scram_iterations);
    if (shown) return shown;
    if (secret === undefined) throw new LoginFailed(given, "there is no such user, or no valid password");
    const unsuited = method === "scram-sha-256" && kindOfSecret(secret) === "md5";
    throw new LoginFailed(
      given,
      unsuited ? "an md5 hash cannot check a SCRAM login" : "the password is wrong",
    );
  }

  /** The database whose server knows the user. The console has none of its own. */
  #databaseFor({ database }: ClientInfo): Database | undefined {
    const { settings, asksServer, databases } = this.#pools.config;
    if (database !== consoleName) return this.#pools.database(database);
    if (settings.auth_dbname !== "") return this.#pools.database(settings.auth_dbname);
    const [first] = databases.keys();
    return asksServer && first !== undefined
      ? this.#pools.database(first === "*" ? "postgres" : first)
      : undefined;
  }

  async #askServer(
    conversation: Conversation,
    info: ClientInfo,
    database: Database | undefined,
    trusts: boolean,
  ) {
    const { user, address } = info;
    // A reload may have taken the list of users away from a proxy that listens further.
    if (address !== undefined && !isLoopback(address)) {
      throw new ProtocolError("with no auth_file or auth_user, the proxy serves loopback only", "28000");
    }
    if (!database) throw noSuchDatabase(info.database);
    if (trusts && (database.entry.user !== undefined || info.database === consoleName)) return undefined;
    const pool = this.#pools.pool(database, database.entry.user ?? user);
    // The server may have a rule for this user's replication, and none for its ordinary logins.
    const isOwnReplication = info.replication && database.entry.user === undefined;
    const check = (password?: string) =>
      isOwnReplication
        ? tryReplication(pool, info, password)
        : this.#checks.check(pool, user, password, conversation.link);
    if (trusts && !info.isOwner && !pool.opener.clientCredentials) {
      try {
        await check();
        return undefined;
      } catch (error) {
        if (asProtocolError(error).code !== "28P01") throw error;
      }
    }
    const { credentials, askedForPassword } = await check(await askPassword(conversation));
    if (askedForPassword || trusts) return credentials;
    throw new ProtocolError(
      `the server lets "${printable(user, 63)}" in with no password, so the proxy cannot check this one. ` +
        "Give the proxy an auth_file, or set auth_type = trust to let in anybody on this host",
      "28000",
    );
  }
}

function noRule(): ProtocolError {
  return new ProtocolError("no rule in auth_hba_file lets this client in", "28000");
}

function checkFor({ settings, hba }: Config, info: ClientInfo): Check {
  const type = settings.auth_type;
  if (type === "hba") return hbaCheck(hba, info);
  return { method: type === "plain" ? "password" : type === "any" ? "trust" : type };
}

const mostlyScram = new WeakMap<Config["secrets"], boolean>();

function isMostlyScram({ secrets }: Config): boolean {
  const answer =
    mostlyScram.get(secrets) ??
    2 * [...secrets.values()].filter((secret) => kindOfSecret(secret) === "scram").length > secrets.size;
  mostlyScram.set(secrets, answer);
  return answer;
}
