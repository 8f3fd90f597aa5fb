// The folders of src/, top layer first. Each may import from the layers below it, and from no other.
const layers = [
  ["cli"],
  ["bench", "doctor", "plan", "metrics", "move"],
  ["mysql"],
  ["servers"],
  ["sqlite", "postgres"],
  ["pool"],
  ["daemon", "queue"],
  ["core"],
];

const inside = (folders) => `^src/(${folders.join("|")})/`;
const entry = "^src/index\\.ts$";
const isEngine = (folder) => ["sqlite", "postgres", "mysql"].includes(folder);

const layerRules = layers.flatMap((layer, depth) =>
  layer.map((folder) => ({
    name: `${folder}-imports-downwards`,
    from: { path: inside([folder]) },
    to: {
      path: "^src/",
      // index.ts stands just above the engines.
      pathNot: [
        inside([folder, ...layers.slice(depth + 1).flat()]),
        ...(layers
          .slice(depth + 1)
          .flat()
          .some(isEngine)
          ? [entry]
          : []),
      ],
    },
  })),
);

// The same, for the folders and files inside the two engines.
const innerLayers = {
  sqlite: [
    ["client", "broker", "drivers"],
    ["queue-turns"],
    ["control", "scheduler"],
    ["engine"],
    ["sql"],
    ["transport"],
    ["open-files", "driver"],
    ["native", "file", "direct-mode", "stock-classes"],
    ["event-loop"],
  ],
  postgres: [
    ["database"],
    ["pool"],
    ["shared"],
    ["proxy"],
    ["url", "liveness"],
    ["wire"],
    ["hosts", "lexer", "backend-check"],
  ],
};

const innerRules = Object.entries(innerLayers).flatMap(([engine, parts]) => {
  const among = (names) => `^src/${engine}/(${names.join("|")})(/|\\.ts$)`;
  return [
    ...parts.flatMap((layer, depth) =>
      layer.map((part) => ({
        name: `${engine}-${part}-imports-downwards`,
        from: { path: among([part]) },
        to: { path: `^src/${engine}/`, pathNot: among([part, ...parts.slice(depth + 1).flat()]) },
      })),
    ),
    {
      name: `every-part-of-${engine}-has-a-layer`,
      from: {},
      to: { path: `^src/${engine}/`, pathNot: among(parts.flat()) },
    },
  ];
});

const rules = [
  ...layerRules,
  ...innerRules,
  {
    name: "entry-imports-downwards",
    from: { path: entry },
    to: { path: inside([...layers.slice(0, 2).flat(), "servers"]) },
  },
  {
    name: "entry-loads-one-engine",
    comment: "A program pays only for the engine that it opens, so index.ts loads engines with import().",
    from: { path: entry },
    to: { path: inside(layers.flat().filter(isEngine)), dynamic: false, dependencyTypesNot: ["type-only"] },
  },
  {
    name: "every-folder-has-a-layer",
    from: {},
    to: { path: "^src/[^/]+/", pathNot: inside(layers.flat()) },
  },
  {
    name: "queue-does-no-io",
    from: { path: inside(["queue"]) },
    to: { dependencyTypes: ["core"] },
  },
  { name: "no-cycles", from: {}, to: { circular: true } },
  // Node 20 has no node:sqlite.
  { name: "no-unresolved-imports", from: {}, to: { couldNotResolve: true, pathNot: "^(node:)?sqlite$" } },
  {
    name: "only-what-users-install",
    comment: "A development dependency is bundled by the build, which `npm run deps` checks.",
    from: {},
    to: {
      dependencyTypes: ["npm-no-pkg", "npm-unknown"],
      dependencyTypesNot: ["type-only", "npm-peer", "npm-optional"],
    },
  },
];

export default {
  forbidden: rules.map((rule) => ({ severity: "error", ...rule })),
  options: {
    doNotFollow: { path: "node_modules" },
    tsPreCompilationDeps: true,
    preserveSymlinks: true,
    enhancedResolveOptions: {
      exportsFields: ["exports"],
      conditionNames: ["node", "import", "require", "default"],
    },
  },
};
