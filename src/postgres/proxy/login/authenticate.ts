/** Decides how a client must show who it is, and has it do so. */
import { printable } from "../../../core/text.js";
import type { Conversation } from "../../wire/conversation.js";
import { type Credentials, kindOfSecret } from "../../wire/credentials.js";
import { asProtocolError, ProtocolError } from "../../wire/protocol-error.js";
import { type Config, isLoopback } from "../config/config.js";
import { consoleName } from "../config/entries.js";
import { type HbaMethod, hbaMethod } from "../config/hba.js";
import type { Database } from "../pool/database.js";
import type { Pools } from "../pool/pools.js";
import type { Visitor } from "../relay/visitor.js";
import { PasswordChecks } from "./ask-server.js";
import { authUserOf, querySecret } from "./auth-query.js";
import { askPassword, byMd5, byPassword, byScram } from "./challenges.js";

/** The client is told only that it failed. `reason` is for the log. */
export class WrongPassword extends ProtocolError {
  readonly reason: string;

  constructor(user: string, reason: string) {
    super(`password authentication failed for user "${printable(user, 63)}"`, "28P01");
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

  /** Gives what the login has shown of the password, if anything. Throws if the client may not come in. */
  async authenticate(conversation: Conversation, visitor: Visitor): Promise<Credentials | undefined> {
    const { config } = this.#pools;
    const { user, address } = visitor;
    const mode = config.settings.client_tls_sslmode;
    if (address !== undefined && !visitor.hasTls && (mode === "require" || mode.startsWith("verify"))) {
      throw new ProtocolError("SSL required", "28000");
    }
    if (config.settings.auth_type === "any") return undefined;
    const method = methodFor(config, visitor);
    if (method === "reject") throw new ProtocolError("no rule in auth_hba_file lets this client in", "28000");
    const database = this.#databaseFor(visitor);
    if (config.asksServer) return this.#askServer(conversation, visitor, database, method === "trust");

    const queries = database !== undefined && authUserOf(this.#pools, database) !== "";
    const listed = config.secrets.get(user);
    const stored = listed ?? (queries ? await querySecret(this.#pools, database, user) : undefined);
    if (method === "trust") {
      if (stored === undefined) throw new WrongPassword(user, "there is no such user");
      return undefined;
    }
    const secret = stored === "" ? undefined : stored;
    // Under md5, a SCRAM secret takes SCRAM. An unknown user is asked as most of the known ones would be.
    const isScram =
      secret === undefined ? queries || isMostlyScram(config) : kindOfSecret(secret) === "scram";
    let shown: Credentials | undefined;
    if (method === "password") shown = await byPassword(conversation, user, secret);
    else if (method === "md5" && !isScram) shown = await byMd5(conversation, user, secret);
    else shown = await byScram(conversation, user, secret, config.settings.scram_iterations);
    if (shown) return shown;
    if (secret === undefined) throw new WrongPassword(user, "there is no such user, or no valid password");
    const unsuited = method === "scram-sha-256" && kindOfSecret(secret) === "md5";
    throw new WrongPassword(
      user,
      unsuited ? "an md5 hash cannot check a SCRAM login" : "the password is wrong",
    );
  }

  /** The database whose server knows the user. The console has none of its own. */
  #databaseFor({ database }: Visitor): Database | undefined {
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
    visitor: Visitor,
    database: Database | undefined,
    trusts: boolean,
  ) {
    const { user, address } = visitor;
    // A reload may have taken the list of users away from a proxy that listens further.
    if (address !== undefined && !isLoopback(address)) {
      throw new ProtocolError("with no auth_file or auth_user, the proxy serves loopback only", "28000");
    }
    if (!database) throw noSuchDatabase(visitor.database);
    if (trusts && (database.entry.user !== undefined || visitor.database === consoleName)) return undefined;
    const pool = this.#pools.pool(database, database.entry.user ?? user);
    const check = (password?: string) => this.#checks.check(pool, user, password, conversation.link);
    if (trusts && !visitor.isOwner && !pool.opener.learnt) {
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

function methodFor({ settings, hba }: Config, visitor: Visitor): HbaMethod {
  const { address, hasTls, database, user } = visitor;
  const type = settings.auth_type;
  if (type === "hba") return hbaMethod(hba, { address, tls: hasTls, database, user });
  return type === "plain" ? "password" : type === "any" ? "trust" : type;
}

const mostlyScram = new WeakMap<Config["secrets"], boolean>();

function isMostlyScram({ secrets }: Config): boolean {
  const answer =
    mostlyScram.get(secrets) ??
    2 * [...secrets.values()].filter((secret) => kindOfSecret(secret) === "scram").length > secrets.size;
  mostlyScram.set(secrets, answer);
  return answer;
}
