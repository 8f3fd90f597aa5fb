/** Deployment files that are recognised but not read. Each may run any number of copies. */
import { type Figure, figure, reasonOf } from "../model/figure.js";
import type { Context } from "../model/model.js";

const compute =
  /^\s*resource\s+"\w*(ecs_(service|task)|lambda_function|cloud_?run|cloudfunctions|app_?(runner|engine|service)|container_(app|group)|(web|function)_app|beanstalk|autoscaling_group|(aws|compute)_instance|instance_group|virtual_machine|droplet|digitalocean_app|kubernetes_(deploy|stateful|manifest|cron|job)|helm_release|heroku_|nomad_job|docker_(container|service)|fly_machine)|^\s*source\s*=.*\b(ecs|fargate|lambda|cloud-run|app-runner|autoscaling)\b/m;

/** Each tool, its files' names, and what one must hold to deploy something. */
const tools: [string, RegExp, RegExp?][] = [
  ["Terraform", /\.(tf|tofu)$/, compute],
  ["Terragrunt", /(^|\/)terragrunt\.hcl$/],
  [
    "CloudFormation",
    /\.(ya?ml|template)$|(cloudformation|cfn|template|stack)[^/]*(\/.*)?\.json$/i,
    /AWS::(ECS::(Service|Task)|AutoScaling::|AppRunner::|ElasticBeanstalk::|EC2::Instance)/,
  ],
  ["ECS", /(task|ecs|Dockerrun).*\.json(\.\w+)?$/i, /"containerDefinitions"|AWSEBDockerrunVersion/],
  ["infrastructure code", /(^|\/)(cdk(tf)?\.json|Pulumi\.ya?ml|sst\.config\.ts|helmfile\.ya?ml)$|\.bicep$/],
  ["Jsonnet or CUE", /\.(jsonnet|cue)$/, /replicas|[dD]eployment/],
  ["Azure Resource Manager", /(deploy|arm|template)[^/]*\.json$/, /deploymentTemplate\.json#/],
  ["Nomad", /\.(nomad|hcl)$/, /^job\s+"/m],
  ["systemd", /\.service(\.\w+)?$/, /^ExecStart=(?!.*compose)/m],
  ["Ansible", /\.ya?ml$/, /^[ \t-]*(community\.docker\.)?docker_(container|swarm_service):/m],
  ["a Helm release", /\.ya?ml$/, /^kind:\s*HelmRelease\b/m],
  ["Helm", /(^|\/)Chart\.yaml$/],
  [
    "scaling",
    /\.sh$|Makefile$/,
    /^[^#\n]*((--|service |ps:)scale[ =]\S+=|scale .*--(replicas|max)[ =])(?![01]\b)/m,
  ],
  ["a Compose template", /compose[^/]*\.(j2|te?mpl|tpl|template|erb)$/],
  ["Kamal or Capistrano", /(^|\/)config\/deploy\.(yml|rb)$/],
  ["App Engine or App Platform", /(^|\/)app\.ya?ml$/, /^runtime:|^\s*instance_count:/m],
  [
    "a hosting platform",
    /(^|\/)(fly(\.\w+)?\.toml|(render|heroku|apprunner)\.ya?ml|vercel\.json|railway\.(json|toml)|wrangler\.(toml|jsonc?))$/,
  ],
];

const anyName = new RegExp(tools.map(([, name]) => name.source).join("|"), "i");

/** One reason for each tool that these files use. */
export function unreadAmong(paths: readonly string[], { folder, notes }: Context): Figure[] {
  const candidates = paths.filter((path) => anyName.test(path));
  return tools.flatMap(([tool, name, text]) => {
    const [path, ...more] = candidates.filter(
      (file) => name.test(file) && (text?.test(folder.glance(file)) ?? true),
    );
    const others = more.length > 0 ? ` (and ${more.length} more)` : "";
    return path ? reasonOf(notes.problem(path, `is for ${tool}${others}, which is not read`)) : [];
  });
}

const deploys =
  /^kind: [A-Z]|^apiVersion: v2|^services:|^\s*(resource|module) "|\b(gcloud .*deploy|kubectl (apply|set|scale)|helm (install|upgrade)|docker (service|stack) |aws (ecs|lambda)|az (containerapp|webapp)|fly(ctl)? deploy)|uses: .*deploy-(?!pages)/m;

/** A file that shows that something deploys the project, though not how many copies. */
export function signOfDeployment({ folder }: Context): Figure | undefined {
  const candidates = folder
    .files()
    .filter((path) => /\.(tf|ya?ml|sh)$|(Make|Proc)file$/.test(path) && !/\b(test|e2e)/.test(path));
  const path = candidates.find(
    (file) => /compose\.ya?ml$|Procfile$/.test(file) || deploys.test(folder.glance(file)),
  );
  return path ? figure("unknown", [path], `${path} gives no count that could be used`) : undefined;
}

/** Several reasons as one, so that a failure takes one row. */
export function together(reasons: readonly Figure[]): Figure[] {
  const more = reasons.length > 1 ? ` (and ${reasons.length - 1} more)` : "";
  const from = reasons.flatMap((reason) => reason.from);
  return reasons.slice(0, 1).map(({ note }) => figure("unknown", from, `${note ?? ""}${more}`));
}
