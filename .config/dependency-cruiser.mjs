// Which code may import which. See "The code" in docs/architecture.md.

/** From the top down. Nothing imports from a line above its own. */
const LAYERS = {
  controller: [
    "azure/|outscale/",
    "main\\.ts",
    "manager/",
    "commands/",
    "services/|routes/|nodes/",
    "runtime/",
    "annotations/",
    "cloud/",
    "options/",
    "cluster/",
    "metrics\\.ts",
  ],
  "controller/azure": [
    "cloud\\.ts|config-checks\\.ts",
    "commands/",
    "reconcile/",
    "routes\\.ts|instances/|paths/",
    "plan/plan\\.ts",
    "plan/changes/",
    "plan/desired/",
    "plan/current/",
    "plan/builder\\.ts|plan/types\\.ts",
    "annotations/",
    "model/",
  ],
  "controller/outscale": [
    "cloud\\.ts",
    "commands/",
    "reconcile/",
    "paths\\.ts",
    "plan/",
    "annotations/",
    "api/",
  ],
};

const forbid = (name, from, to) => ({ name, severity: "error", from, to });

export default {
  forbidden: [
    forbid("circle", {}, { circular: true }),
    ...Object.entries(LAYERS).flatMap(([root, layers]) =>
      layers
        .slice(1)
        .map((layer, at) =>
          forbid(
            "upward",
            { path: `^${root}/(${layer})` },
            { path: `^${root}/(${layers.slice(0, at + 1).join("|")})` },
          ),
        ),
    ),
    forbid(
      "past-the-cloud-contract",
      { path: "^controller/(azure|outscale)/" },
      { path: "^controller/(manager|commands|services|routes|nodes|runtime)/" },
    ),
    forbid(
      "other-program",
      { path: "^(agent|controller|shared)/" },
      { path: "^(agent|controller|test)/", pathNot: "^$1/" },
    ),
    forbid(
      "other-cloud",
      { path: "^[^/]+/(azure|outscale)/" },
      { path: "^[^/]+/(azure|outscale)/", pathNot: "^[^/]+/$1/" },
    ),
    forbid(
      "cloud-in-neutral-code",
      { pathNot: "^[^/]+/(azure|outscale)/" },
      { path: "^[^/]+/(azure|outscale)/" },
    ),
  ],
  options: { tsPreCompilationDeps: true, includeOnly: "^(agent|controller|shared|test)/" },
};
