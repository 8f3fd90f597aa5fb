/** What a library does when it is told nothing. docs/plan.md gives the source of each default. */
export interface Library {
  readonly title: string;
  /** The setting, in the library's own words. `N` stands for the size. */
  readonly setting: string;
  /** Connections for each process. */
  readonly ceiling: number | "unbounded" | ((cores: number) => number);
  /** For a library that waits for a connection for ever: the setting that bounds the wait. */
  readonly timeout?: string;
}

function library(title: string, setting: string, ceiling: Library["ceiling"], timeout?: string): Library {
  return { title, setting, ceiling, timeout };
}

export const libraries = {
  pg: library("node-postgres", "max: N", 10, "connectionTimeoutMillis"),
  fairgate: library("fairgate", "max: N", 10),
  postgresJs: library("postgres.js", "max: N", 10),
  prisma: library("Prisma", "connection_limit=N in the URL", (cores) => 2 * cores + 1),
  prismaPg: library("Prisma's pg adapter", "new PrismaPg({ max: N })", 10, "connectionTimeoutMillis"),
  knex: library("Knex", "pool: { max: N }", 10),
  sequelize: library("Sequelize", "pool: { max: N }", 5),
  typeorm: library("TypeORM", "poolSize: N", 10, "connectTimeoutMS"),
  mysql2: library("mysql2", "connectionLimit: N", 10, "queueLimit"),
  sqlalchemy: library("SQLAlchemy", "pool_size=N, max_overflow=0", 5),
  django: library(
    "Django",
    '"OPTIONS": {"pool": {"min_size": 1, "max_size": N}} (5.1, PostgreSQL), or N threads',
    1,
  ),
  djangoPool: library("Django's psycopg pool", '"pool": {"min_size": 1, "max_size": N}', 4),
  psycopgPool: library("psycopg_pool", "max_size=N, min_size=1", 4),
  psycopgNullPool: library("psycopg_pool", "max_size=N", "unbounded"),
  psycopg2: library("psycopg2's pool", "maxconn=N", "unbounded"),
  asyncpg: library("asyncpg", "max_size=N, min_size=1", 10, "acquire(timeout=…)"),
  hikari: library("HikariCP", "spring.datasource.hikari.maximum-pool-size=N", 10),
  activeRecord: library("Active Record", "pool: N in database.yml (max_connections: N from 8.1)", 5),
  goSql: library("database/sql", "db.SetMaxOpenConns(N)", "unbounded", "context.WithTimeout"),
  pgxpool: library(
    "pgxpool",
    "pool_max_conns=N in the URL",
    (cores) => Math.max(4, cores),
    "context.WithTimeout",
  ),
  npgsql: library("Npgsql", "Maximum Pool Size=N", 100),
  mysqlConnector: library("MySqlConnector", "Maximum Pool Size=N", 100),
  ecto: library("Ecto", "pool_size: N", 10),
  php: library("PHP", "pm.max_children = N", 1),
  mongodb: library("MongoDB driver", "maxPoolSize=N", 100, "waitQueueTimeoutMS"),
  plain: library("no pool", "a pool of N", 1),
  pooler: library("pooler", "default_pool_size = N", 20),
};

export const sqlalchemyOverflow = 10;
/** Beside its pool, a MongoDB driver watches each server over this many connections. */
export const mongoMonitors = { usual: 2, serverless: 1 } as const;

/** Libraries that open connections and whose settings are not read. A project with one is unknown. */
export const unreadLibraries =
  /^(@mikro-orm\/core|slonik|pg-boss|graphile-worker|@strapi\/strapi|@adonisjs\/lucid|@vercel\/postgres|@fastify\/(postgres|mysql|mongodb)|@payloadcms\/db-\w+|@keystone-6\/core|peewee|tortoise-orm|databases|aiomysql|aiopg|mongoengine|sequel|mongoid|sqlx|diesel|tokio-postgres|sea-orm|quarkus-jdbc-\w+|r2dbc-(postgresql|mysql)|[\w.-]*go-pg\/pg[\w/]*)$/;
