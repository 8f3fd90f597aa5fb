import { firstStated, nothing, textOf } from "../model/value.js";
import { type Address, addressOf, engineOf } from "./address.js";
import { libraries } from "./libraries.js";
import { addressInEnvironment, type Finder, inCode, pool } from "./pool.js";

/** PHP has no pool: a worker holds one connection while it serves a request. */
export const phpPools: Finder = async (search) => {
  const { project, env, service } = search;
  const one = (address: Address, place: string) => [
    { ...pool(libraries.php, nothing, address, { ...search, place }), perThread: true },
  ];
  const inFile = async (name: RegExp, lead: RegExp) => (await inCode(name, lead, search))[0] ?? nothing;

  const [config] = project.sources(/(^|\/)wp-config\.php$/);
  if (config ?? /wordpress/.test(service.baseImage ?? service.image ?? "")) {
    const host = firstStated(
      env.stated("WORDPRESS_DB_HOST", "WORDPRESS_DATABASE_HOST"),
      await inFile(/wp-config\.php$/, /define\(\s*["']DB_HOST["']\s*,\s*/),
    );
    return one(addressOf({ engine: "mysql", host }), config ? `${config}:1` : service.place);
  }
  const laravel = project.dependency("laravel/framework", "laravel/lumen-framework");
  if (laravel ?? textOf(env.stated("DB_CONNECTION"))) {
    const connection = firstStated(
      env.stated("DB_CONNECTION"),
      await inFile(/config\/database\.php$/, /["']default["']\s*=>\s*(?!\[)/),
    );
    const url = env.stated("DB_URL", "DATABASE_URL");
    // Laravel falls back on SQLite, but a project that names a host does not mean that.
    const engine = engineOf(textOf(connection));
    const isFallback =
      engine === "other" &&
      env.stated("DB_CONNECTION").kind === "nothing" &&
      firstStated(url, env.stated("DB_HOST"), env.hidden ?? nothing) !== nothing;
    const [host, port, user, database] = ["HOST", "PORT", "USERNAME", "DATABASE"].map((key) =>
      env.stated(`DB_${key}`),
    );
    const address = addressOf({ engine: isFallback ? undefined : engine, url, host, port, user, database });
    return one(address, laravel?.place ?? service.place);
  }
  const place =
    project.mention(/\.php$/, /new\s+\\?(PDO|mysqli)\b|\b(mysqli|pg)_p?connect\(/) ??
    project.dependencyLike(
      /^doctrine\/(dbal|orm|doctrine-bundle)$|^ext-(pdo|mysqli|pgsql)|^(illuminate\/database|drupal\/core|yiisoft\/yii2|cakephp\/|codeigniter)/,
    )?.place;
  const named = addressInEnvironment(search);
  if (place === undefined) return named.hosts.length > 0 ? one(named, service.place) : [];
  const dsn = addressOf({ url: await inFile(/\.php$/, /(?=["'](mysql|pgsql|sqlite):)/) });
  const isPlain = dsn.hosts.length > 0 && dsn.engine !== undefined;
  return one(isPlain ? dsn : { ...named, engine: named.engine ?? dsn.engine }, place);
};
