import type { Stack } from "../pools/project.js";
import { hole } from "../model/value.js";

/** `kafka-consumer` and `redis-worker` are a project's own. */
const own = ".*[-_](consumer|producer|worker|listener|processor|service|api|app)s?$";

const words = (list: string) => new RegExp(`^(?!${own})(${list.trim().split(/\s+/).join("|")})$`);

/** Images that are somebody else's program, and hold no pool. */
export const stock = words(String.raw`
  nginx(?!.*(php|unit)).* openresty httpd caddy traefik haproxy envoy.* varnish swag certbot cloudflared ngrok oauth2-proxy proxyv2 pause
  redis.* valkey keydb dragonfly memcached rabbitmq nats.* (cp-)?kafka.* (cp-)?zookeeper redpanda eclipse-mosquitto etcd
  elasticsearch opensearch.* kibana logstash meilisearch typesense solr qdrant clickhouse.* influxdb cassandra neo4j
  minio mc localstack azurite dynamodb-local mailhog mailpit maildev mailcatcher smtp4dev selenium.* standalone-chrome
  prometheus alertmanager promtail jaeger.* all-in-one zipkin (opentelemetry|otel)-collector.*
  fluent.* (file|metric)beat cadvisor watchtower portainer.* kubectl aws-cli curl busybox pd tikv
  cloud-?sql-proxy gce-proxy (postgres|mysqld|mongodb|redis|node|pgbouncer|prometheus|blackbox)[-_]exporter adminer pgadmin4? phpmyadmin mongo-express pgweb flyway liquibase
  (postgres|pg|mysql|db).*backup.* flower ollama`);

/** Images that are somebody else's program, with a pool that is unknown if they are given a database. */
export const foreign =
  words(`keycloak metabase gitea n8n graphql-engine postgrest ghost nextcloud directus superset airflow sonarqube
  temporal auto-setup gotrue kong matomo redmine odoo pgcat pgpool odyssey supavisor proxysql
  grafana loki tempo seq vector agent vault consul alpine debian ubuntu`);

const runtimes: [RegExp, Stack][] = [
  [/^(node|oven\/bun|denoland\/deno)$/, "node"],
  [/^python$/, "python"],
  [/^ruby$/, "ruby"],
  [/^(php|wordpress)$/, "php"],
  [/^golang$/, "go"],
  [/^(openjdk|eclipse-temurin|amazoncorretto|maven|gradle)$/, "jvm"],
  [/\/dotnet\/\w+$/, "dotnet"],
  [/^(hexpm\/)?elixir$/, "elixir"],
];

/** The language of an image that holds a runtime and no application. */
export function runtimeOf(image = ""): Stack | undefined {
  const name = image.replace(/^(docker\.io\/)?(library\/)?|[:@][^/]*$/g, "");
  return runtimes.find(([pattern]) => pattern.test(name))?.[1];
}

/** Whether an image is in a private registry, or has a name that no published program would. */
export function isOwnStyle(image = hole): boolean {
  const registry =
    /^(?!registry\.k8s)(registry\.|localhost|[^/]*(\.ecr\.|gcr\.io|pkg\.dev|azurecr|\.internal|\.example|:\d+\/))/;
  const name = /(^|\/)(.|app|api|web|backend|worker)([:@][^/]*)?$/;
  return registry.test(image) || name.test(image) || image.replace(/:[^/]*$/, "").includes(hole);
}
