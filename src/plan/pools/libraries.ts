/** What each library does when it is told nothing. `source` names the file or page that says so. */
export interface Library {
  readonly title: string;
  /** The setting, in the library's own words. `N` stands for the size. */
  readonly setting: string;
  /** Connections for each process. */
  readonly ceiling: number | "unbounded" | ((cores: number) => number);
  /** For a library that waits for a connection for ever: the setting that bounds the wait. */
  readonly timeout?: string;
  readonly source: string;
}

const pg = {
  setting: "max: N",
  ceiling: 10,
  timeout: "connectionTimeoutMillis",
  source: "brianc/node-postgres packages/pg-pool/index.js",
} as const;

export const libraries = {
  pg: { ...pg, title: "node-postgres" },
  fairgate: { title: "fairgate", setting: "max: N", ceiling: 10, source: "fairgate src/postgres/pool" },
  postgresJs: {
    title: "postgres.js",
    setting: "max: N",
    ceiling: 10,
    source: "porsager/postgres src/index.js",
  },
  prisma: {
    title: "Prisma",
    setting: "connection_limit=N in the URL",
    ceiling: (cores) => 2 * cores + 1,
    source: "prisma/prisma-engines quaint/src/pooled.rs",
  },
  prismaPg: {
    ...pg,
    title: "Prisma's pg adapter",
    setting: "new PrismaPg({ max: N })",
    source: "@prisma/adapter-pg dist/index.mjs",
  },
  knex: { title: "Knex", setting: "pool: { max: N }", ceiling: 10, source: "knex/knex lib/client.js" },
  sequelize: {
    title: "Sequelize",
    setting: "pool: { max: N }",
    ceiling: 5,
    source: "sequelize lib/dialects/abstract/connection-manager.js",
  },
  typeorm: {
    title: "TypeORM",
    setting: "poolSize: N",
    ceiling: 10,
    timeout: "connectTimeoutMS",
    source: "typeorm driver/postgres/PostgresDriver.js",
  },
  mysql2: {
    title: "mysql2",
    setting: "connectionLimit: N",
    ceiling: 10,
    timeout: "queueLimit",
    source: "sidorares/node-mysql2 lib/pool_config.js",
  },
  sqlalchemy: {
    title: "SQLAlchemy",
    setting: "pool_size=N, max_overflow=0",
    ceiling: 5,
    source: "sqlalchemy/sqlalchemy lib/sqlalchemy/pool/impl.py",
  },
  django: {
    title: "Django",
    setting: '"OPTIONS": {"pool": {"min_size": 1, "max_size": N}} (5.1, PostgreSQL), or N threads',
    ceiling: 1,
    source: "django/django docs/ref/databases.txt",
  },
  psycopgPool: {
    title: "psycopg_pool",
    setting: "max_size=N, min_size=1",
    ceiling: 4,
    source: "psycopg/psycopg psycopg_pool/psycopg_pool/pool.py",
  },
  psycopg2: {
    title: "psycopg2's pool",
    setting: "maxconn=N",
    ceiling: "unbounded",
    source: "psycopg/psycopg2 lib/pool.py",
  },
  asyncpg: {
    title: "asyncpg",
    setting: "max_size=N, min_size=1",
    ceiling: 10,
    timeout: "acquire(timeout=…)",
    source: "MagicStack/asyncpg asyncpg/pool.py",
  },
  hikari: {
    title: "HikariCP",
    setting: "spring.datasource.hikari.maximum-pool-size=N",
    ceiling: 10,
    source: "brettwooldridge/HikariCP src/main/java/com/zaxxer/hikari/HikariConfig.java",
  },
  activeRecord: {
    title: "Active Record",
    setting: "pool: N in database.yml (max_connections: N from 8.1)",
    ceiling: 5,
    source: "rails/rails activerecord/lib/active_record/database_configurations/hash_config.rb",
  },
  goSql: {
    title: "database/sql",
    setting: "db.SetMaxOpenConns(N)",
    ceiling: "unbounded",
    timeout: "context.WithTimeout",
    source: "golang/go src/database/sql/sql.go",
  },
  pgxpool: {
    title: "pgxpool",
    setting: "pool_max_conns=N in the URL",
    ceiling: (cores) => Math.max(4, cores),
    timeout: "context.WithTimeout",
    source: "jackc/pgx pgxpool/pool.go",
  },
  npgsql: {
    title: "Npgsql",
    setting: "Maximum Pool Size=N",
    ceiling: 100,
    source: "npgsql/npgsql src/Npgsql/NpgsqlConnectionStringBuilder.cs",
  },
  mysqlConnector: {
    title: "MySqlConnector",
    setting: "Maximum Pool Size=N",
    ceiling: 100,
    source: "mysql-net/MySqlConnector src/MySqlConnector/MySqlConnectionStringBuilder.cs",
  },
  ecto: {
    title: "Ecto",
    setting: "pool_size: N",
    ceiling: 10,
    source: "elixir-ecto/ecto lib/ecto/repo/supervisor.ex",
  },
  php: {
    title: "PHP",
    setting: "pm.max_children = N",
    ceiling: 1,
    source:
      "PHP manual, PDO: Connections and Connection management; laravel/framework src/Illuminate/Database/DatabaseManager.php",
  },
  mongodb: {
    title: "MongoDB driver",
    setting: "maxPoolSize=N",
    ceiling: 100,
    timeout: "waitQueueTimeoutMS",
    source: "mongodb/specifications connection-monitoring-and-pooling.md, server-monitoring.md",
  },
  plain: {
    title: "no pool",
    setting: "a pool of N",
    ceiling: 1,
    source: "one connection for each call to connect",
  },
} as const satisfies Record<string, Library>;

export const sqlalchemyOverflow = 10;
/** Beside its pool, a MongoDB driver watches each server over this many connections. */
export const mongoMonitors = { usual: 2, serverless: 1 } as const;

/** Libraries that open connections and whose settings are not read. A project with one is unknown. */
export const unreadLibraries =
  /^(@mikro-orm\/core|slonik|pg-boss|graphile-worker|@strapi\/strapi|@adonisjs\/lucid|@vercel\/postgres|@fastify\/(postgres|mysql|mongodb)|@payloadcms\/db-\w+|@keystone-6\/core|peewee|tortoise-orm|databases|aiomysql|aiopg|mongoengine|sequel|mongoid|sqlx|diesel|tokio-postgres|sea-orm|quarkus-jdbc-\w+|r2dbc-(postgresql|mysql)|[\w.-]*go-pg\/pg[\w/]*)$/;
