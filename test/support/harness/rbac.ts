import type { Api } from "./api.ts";
import { until } from "./wait.ts";

const RBAC = "rbac.authorization.k8s.io";

/** A rule from space-separated words: `rule("nodes", "get list")`. */
export function rule(resources: string, verbs: string, apiGroup = "") {
  return { apiGroups: [apiGroup], resources: resources.split(" "), verbs: verbs.split(" ") };
}

export const ALL_RULES = [rule("*", "*", "*"), { nonResourceURLs: ["*"], verbs: ["*"] }];

/** What cloud-provider-azure's chart grants its agent. */
export const GO_AGENT_RULES = [rule("nodes", "get list watch update patch"), rule("nodes/status", "patch")];

/** What cloud-provider-azure's chart grants its controller. */
export const GO_CONTROLLER_RULES = [
  rule("nodes", "*"),
  rule("nodes/status", "patch"),
  rule("services services/status", "list watch patch update"),
  rule("leases", "get create update", "coordination.k8s.io"),
  rule("events", "create patch update"),
  rule("secrets", "get list watch"),
  rule("endpointslices", "get list watch", "discovery.k8s.io"),
  rule("serviceaccounts endpoints", "create get list watch update"),
  rule("persistentvolumes", "get list watch update"),
  { ...rule("configmaps", "get list watch"), resourceNames: ["extension-apiserver-authentication"] },
];

/** The ClusterRole in cloud-provider-osc's chart. */
export const GO_OSC_CONTROLLER_RULES = [
  rule("events", "create patch update"),
  rule("nodes", "get list watch patch update"),
  rule("nodes/status", "patch"),
  rule("services services/status", "list watch patch update"),
  rule("leases", "create get list watch update", "coordination.k8s.io"),
  rule("endpoints", "create get list watch update"),
  rule("serviceaccounts", "create"),
];

let grants = 0;

/** Gives a new or existing service account of kube-system exactly these rules, and waits until they hold. */
export async function grant(api: Api, name: string, rules: unknown[]) {
  const username = `system:serviceaccount:kube-system:${name}`;
  const role = `test:${name}`;
  // A path of its own shows when the authoriser has seen this very version of the role.
  const marker = `/granted/${++grants}`;
  await api.apply(`/api/v1/namespaces/kube-system/serviceaccounts/${name}`, {
    apiVersion: "v1",
    kind: "ServiceAccount",
    metadata: { name },
  });
  await api.apply(`/apis/${RBAC}/v1/clusterroles/${role}`, {
    apiVersion: `${RBAC}/v1`,
    kind: "ClusterRole",
    metadata: { name: role },
    rules: [...rules, { nonResourceURLs: [marker], verbs: ["get"] }],
  });
  await api.apply(`/apis/${RBAC}/v1/clusterrolebindings/${role}`, {
    apiVersion: `${RBAC}/v1`,
    kind: "ClusterRoleBinding",
    metadata: { name: role },
    roleRef: { apiGroup: RBAC, kind: "ClusterRole", name: role },
    subjects: [{ kind: "ServiceAccount", namespace: "kube-system", name }],
  });
  const spec = { user: username, nonResourceAttributes: { path: marker, verb: "get" } };
  await until(`the rights of ${name}`, async () => {
    const review = await api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec });
    return review.status.allowed;
  });
  return username;
}
