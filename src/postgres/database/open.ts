import type { Database, OpenOptions } from "../../core/database.js";
import { numberOption } from "../../core/options.js";
import { checkOptions, defaultStatementTimeoutMs, openOn, poolNames } from "../../pool/database/open.js";
import { PoolCore } from "../../pool/pool-core.js";
import { type PoolConfig, settingsFrom } from "../pool/settings.js";
import { postgresSource } from "../pool/supervisor.js";
import { postgres } from "./dialect.js";

export async function openPostgres(url: string, options: OpenOptions = {}): Promise<Database> {
  checkOptions(options, postgres.name, ["target_session_attrs"]);
  const config: PoolConfig = {
    ...Object.fromEntries(poolNames.map((name) => [name, options[name]])),
    target_session_attrs: options.target_session_attrs,
    statementTimeoutMs: numberOption(
      "statementTimeoutMs",
      options.statementTimeoutMs,
      defaultStatementTimeoutMs,
    ),
    connectionString: url,
    allowExitOnIdle: true,
  };
  const settings = settingsFrom(config);
  const core = new PoolCore(settings, { source: postgresSource(settings, { config: () => config }) });
  return await openOn(core, settings, () => postgres);
}
