import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ROOT, runCommand } from "../support/harness/index.ts";
import { CHART, GO_AZURE_VALUES, GO_OSC_VALUES, parseManifests, render } from "./chart.ts";

const read = (path) => readFileSync(join(ROOT, path), "utf8");
const { version } = JSON.parse(read("package.json"));
const argsOf = (pod) => pod.containers[0].args;
const envOf = (pod) =>
  Object.fromEntries(pod.containers[0].env.map(({ name, value, valueFrom }) => [name, value ?? valueFrom]));
const hostPaths = (pod) => (pod.volumes ?? []).flatMap(({ hostPath }) => hostPath?.path ?? []);
const rulesFor = ({ objects }, resource) =>
  objects.flatMap(({ rules }) => rules ?? []).filter(({ resources }) => resources?.includes(resource));

describe.each(["azure", "osc"])("with the defaults for %s", (cloudProvider) => {
  test("the plain manifest is current (make manifests renews it)", async () => {
    const { objects } = await render({ cloudProvider });
    expect(parseManifests(read(`deploy/manifests/${cloudProvider}.yaml`))).toEqual(objects);
  });

  test("a Kubernetes newer than any we know gets complete images of this release", async () => {
    const { agent, controller } = await render({ cloudProvider }, ["--kube-version=1.99.0"]);
    expect([...agent.containers, ...controller.containers].map(({ image }) => image)).toEqual([
      `localhost/${cloudProvider}-cloud-node-manager:v${version}`,
      `localhost/${cloudProvider}-cloud-controller-manager:v${version}`,
    ]);
  });

  test("pods have no privileges, and have probes and requests", async () => {
    const { agent, controller } = await render({ cloudProvider });
    for (const pod of [agent, controller]) {
      expect(pod).toMatchObject({ hostNetwork: true, securityContext: { runAsNonRoot: true } });
      expect(pod.initContainers).toBeUndefined();
      expect(pod.containers).toMatchObject([
        {
          securityContext: {
            allowPrivilegeEscalation: false,
            readOnlyRootFilesystem: true,
            capabilities: { drop: ["ALL"] },
          },
          livenessProbe: { httpGet: { path: "/healthz" } },
          readinessProbe: { httpGet: { path: "/readyz" } },
          resources: { requests: { cpu: expect.any(String), memory: expect.any(String) } },
        },
      ]);
    }
    expect(hostPaths(agent)).toEqual([]);
  });
});

test("node lifecycle is one value, and only it allows deleting Nodes", async () => {
  const mayDelete = (chart) => rulesFor(chart, "nodes").some(({ verbs }) => verbs.includes("delete"));
  const off = await render();
  const on = await render({ cloudControllerManager: { nodeLifecycle: true } });
  expect(argsOf(off.controller).join()).not.toContain("--controllers");
  expect(argsOf(on.controller)).toContain("--controllers=*,-cloud-node");
  expect([mayDelete(off), mayDelete(on)]).toEqual([false, true]);
});

test.each([
  [undefined, undefined, true],
  [false, undefined, false],
  ["false", undefined, false],
  [true, false, false],
  [false, "true", true],
])("with routes %j and waitRoutes %j, waiting is %j", async (configureCloudRoutes, waitRoutes, waits) => {
  const { agent } = await render({
    cloudControllerManager: { configureCloudRoutes },
    cloudNodeManager: { waitRoutes },
  });
  expect(argsOf(agent)).toContain(`--wait-routes=${waits}`);
});

test("naming a Secret is all that it takes to use one", async () => {
  const chart = await render({ cloudControllerManager: { cloudConfigSecretName: "azure" } });
  expect(argsOf(chart.controller).filter((arg) => arg.startsWith("--cloud-config"))).toEqual([
    "--cloud-config-secret-name=azure",
  ]);
  expect(hostPaths(chart.controller)).not.toContain("/etc/kubernetes");
  expect(rulesFor(chart, "secrets")).toMatchObject([{ resourceNames: ["azure"] }]);
  expect(rulesFor(await render(), "secrets")).toEqual([]);
});

test("takes every value of cloud-provider-azure's chart", async () => {
  const { agent, controller, ofKind } = await render(GO_AZURE_VALUES);
  expect(argsOf(controller)).toEqual(
    expect.arrayContaining([
      "--cluster-name=prod",
      "--allocate-node-cidrs=false",
      "--cluster-cidr=10.1.0.0/16,fd00:1::/48",
      "--kube-api-qps=50.0",
      "--leader-elect-retry-period=5s",
      "--v=4",
    ]),
  );
  expect(controller.containers[0]).toMatchObject({
    image: "registry.example/kubernetes/controller:v1.2.3",
    resources: { limits: { cpu: "4" }, requests: { memory: "200Mi" } },
    livenessProbe: { httpGet: { host: "127.0.0.2", port: 10267 } },
  });
  expect(controller.affinity).toBeUndefined();
  expect(controller.tolerations.map(({ key }) => key)).toEqual(
    expect.arrayContaining(["dedicated", "node.cloudprovider.kubernetes.io/uninitialized"]),
  );
  expect(hostPaths(controller)).toEqual(["/etc/kubernetes", "/kubeconfig", "/etc/pki"]);
  expect(hostPaths(agent)).toEqual(["/etc/kubernetes", "/kubeconfig"]);
  expect(ofKind("Deployment")[0].spec.strategy).toEqual({ type: "Recreate" });
  expect(agent.containers[1].args).toEqual(["--health-check-port=10400", "--target-port=10300"]);
});

test("null is a way to leave any value unset", async () => {
  const { properties } = JSON.parse(readFileSync(join(CHART, "values.schema.json"), "utf8"));
  const nulls = (program) => ({
    ...Object.fromEntries(Object.keys(properties[program].properties).map((key) => [key, null])),
    enabled: true,
  });
  const { controller, agent, ofKind } = await render({
    cloudControllerManager: { ...nulls("cloudControllerManager"), cloudConfigSecretName: "azure" },
    cloudNodeManager: nulls("cloudNodeManager"),
  });
  expect(argsOf(controller).toSorted()).toEqual([
    "--allocate-node-cidrs=true",
    "--cloud-config-secret-name=azure",
    "--cloud-provider=azure",
    "--cluster-name=kubernetes",
    "--configure-cloud-routes=true",
    "--enable-dynamic-reloading=true",
    "--leader-elect=true",
  ]);
  expect(ofKind("Deployment")[0].spec.replicas).toBe(1);
  expect(ofKind("ValidatingAdmissionPolicy")).toHaveLength(1);
  expect(agent.containers[0].image).toBe(`localhost/azure-cloud-node-manager:v${version}`);
});

test("so is empty text, which templates of values leave behind", async () => {
  const image = { imageRepository: "", imageName: "", imageTag: "" };
  const { objects } = await render({
    cloudControllerManager: { ...image, cloudConfigSecretName: "" },
    cloudNodeManager: image,
  });
  expect(objects).toEqual((await render()).objects);
});

test("both programs take the usual values", async () => {
  const affinity = { podAntiAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [] } };
  const usual = {
    podAnnotations: { "example.com/scrape": true },
    priorityClassName: "high",
    serviceAccount: { annotations: { "azure.workload.identity/client-id": "id" } },
    tolerations: [{ key: "dedicated" }],
    affinity,
  };
  const { ofKind } = await render({ cloudControllerManager: usual, cloudNodeManager: usual });
  for (const { spec } of [...ofKind("Deployment"), ...ofKind("DaemonSet")]) {
    expect(spec.template).toMatchObject({
      metadata: { annotations: { "example.com/scrape": "true" } },
      spec: { priorityClassName: "high", affinity },
    });
    const keys = spec.template.spec.tolerations.map(({ key }) => key);
    expect(keys).toEqual(
      expect.arrayContaining(["dedicated", "node.cloudprovider.kubernetes.io/uninitialized"]),
    );
    expect(keys).not.toContain(undefined);
  }
  expect(ofKind("ServiceAccount")).toMatchObject(Array(2).fill({ metadata: usual.serviceAccount }));
});

test("only useServiceAccountCredentials allows tokens, and only for the loops' accounts", async () => {
  const on = await render({ cloudControllerManager: { useServiceAccountCredentials: "true" } });
  expect(rulesFor(on, "serviceaccounts/token")).toMatchObject([
    { resourceNames: expect.arrayContaining(["service-controller"]) },
  ]);
  expect(rulesFor(await render(), "serviceaccounts/token")).toEqual([]);
});

test("a shadow shares no name, selector or port with a working provider, and may only read", async () => {
  const on = { enabled: true };
  const values = {
    ...GO_AZURE_VALUES,
    annotationPolicy: on,
    podMonitor: on,
    prometheusRule: on,
    grafanaDashboard: on,
  };
  const [working, shadow] = await Promise.all([render(values), render({ ...values, shadow: true })]);
  const names = ({ objects }) => new Set(objects.map(({ kind, metadata }) => `${kind} ${metadata.name}`));
  expect(names(shadow).intersection(names(working))).toEqual(new Set());
  expect(shadow.ofKind("DaemonSet")).toEqual([]);
  expect(shadow.ofKind("Deployment")[0].spec.template.metadata.labels).not.toMatchObject(
    working.ofKind("Deployment")[0].spec.selector.matchLabels,
  );
  expect(argsOf(shadow.controller)).toEqual(
    expect.arrayContaining(["--dry-run=true", "--secure-port=10268"]),
  );
  const writing = shadow.objects
    .flatMap(({ rules }) => rules ?? [])
    .filter(({ verbs }) => verbs.some((verb) => !["get", "list", "watch"].includes(verb)));
  expect(writing.flatMap(({ resources }) => resources)).toEqual(["tokenreviews", "subjectaccessreviews"]);
});

test("Windows nodes get the agent's flags, and nothing of a Linux host", async () => {
  const { windows } = await render({
    cloudNodeManager: {
      ...GO_AZURE_VALUES.cloudNodeManager,
      cloudConfigRootOnly: true,
      useInstanceMetadata: false,
      nodeSelector: { "kubernetes.io/os": "linux", pool: "a" },
      containerResourceManagement: { requestsMemWin: "99Mi" },
      windows: { apiServerHost: "api.example" },
    },
  });
  expect(windows).toMatchObject({
    hostNetwork: true,
    nodeSelector: { "kubernetes.io/os": "windows", pool: "a" },
    securityContext: { windowsOptions: { hostProcess: true, runAsUserName: "NT AUTHORITY\\system" } },
    containers: [
      {
        command: ["$env:CONTAINER_SANDBOX_MOUNT_POINT/cloud-node-manager.exe"],
        args: expect.arrayContaining(["--use-instance-metadata=true", "--kube-api-burst=100"]),
        resources: { requests: { memory: "99Mi" } },
      },
      {
        image: "registry.example/proxy-windows:v1",
        command: ["$env:CONTAINER_SANDBOX_MOUNT_POINT/health-probe-proxy.exe"],
        args: ["--health-check-port=10400", "--target-port=10300"],
      },
    ],
  });
  expect(envOf(windows)).toMatchObject({
    KUBERNETES_SERVICE_HOST: "api.example",
    KUBERNETES_SERVICE_PORT: "6443",
  });
  expect(JSON.stringify(windows)).not.toMatch(/kubeconfig|cloud-config|volume|initContainers/);
});

test("without our Windows agent, Go's may still update its Node", async () => {
  const chart = await render({ cloudNodeManager: { windows: { enabled: false } } });
  expect(chart.windows).toBeUndefined();
  expect(rulesFor(chart, "nodes")[0].verbs).toContain("update");
});

test("takes every value of cloud-provider-osc's chart", async () => {
  const { agent, controller, ofKind } = await render({ cloudProvider: "osc", ...GO_OSC_VALUES });
  expect(envOf(controller)).toEqual({
    OSC_ACCESS_KEY: { secretKeyRef: { name: "keys", key: "key_id" } },
    OSC_SECRET_KEY: { secretKeyRef: { name: "keys", key: "access_key" } },
    OSC_ACCESS_KEY_FILE: "/var/run/osc/key_id",
    OSC_SECRET_KEY_FILE: "/var/run/osc/access_key",
    OSC_ENDPOINT_API: GO_OSC_VALUES.customEndpoint,
    OSC_ENDPOINT_LBU: GO_OSC_VALUES.customEndpointLbu,
    OSC_CLUSTER_ID: "prod",
    HTTPS_PROXY: GO_OSC_VALUES.httpsProxy,
    NO_PROXY: "localhost",
    SSL_CERT_FILE: "/var/run/ca-bundle/roots.pem",
  });
  expect(argsOf(controller)).toContain("--v=5");
  expect(controller.containers[0].resources).toEqual(GO_OSC_VALUES.resources);
  expect(controller.containers[0].image).toBe("registry.example:5000/cloud/ccm:v1.2.3");
  expect(agent.containers[0].image).toBe("registry.example:5000/cloud/osc-cloud-node-manager:v1.2.3");
  expect(agent.imagePullSecrets).toEqual([{ name: "pull" }]);
  expect(Object.keys(envOf(agent))).toEqual(["NODE_NAME"]);
  expect(ofKind("Deployment")[0].spec).toMatchObject({
    replicas: 2,
    template: { metadata: { labels: { team: "network" } }, spec: { nodeSelector: { pool: "system" } } },
  });
});

test.each([
  ["Azure", GO_AZURE_VALUES, /Cannot read|does not exist|no such file/i],
  ["OUTSCALE", { cloudProvider: "osc", ...GO_OSC_VALUES }, /kubeconfig|OSC_ACCESS_KEY/],
])("the commands accept every flag that the chart passes on %s", async (_, values, laterFailure) => {
  const { agent, controller } = await render(values);
  for (const { name, args } of [agent.containers[0], controller.containers[0]]) {
    const words = args.map((word) => word.replace("$(NODE_NAME)", "worker"));
    const { code, log } = await runCommand(`${values.cloudProvider ?? "azure"}-${name}`, words);
    // A bad command line ends with 2. These get further, to what only a pod has.
    expect({ code, log }).toEqual({ code: 1, log: expect.stringMatching(laterFailure) });
  }
});

test("the disruption budget and the PodMonitors select the pods", async () => {
  const { ofKind, agent } = await render({
    podMonitor: { enabled: true, labels: { release: "prometheus" } },
    cloudControllerManager: { podDisruptionBudget: { enabled: true } },
  });
  const workloads = [...ofKind("Deployment"), ...ofKind("DaemonSet")];
  const [budget] = ofKind("PodDisruptionBudget");
  expect(workloads[0].spec.template.metadata.labels).toMatchObject(budget.spec.selector.matchLabels);
  expect(workloads).toHaveLength(3);
  for (const { metadata, spec } of workloads) {
    const monitor = ofKind("PodMonitor").find((monitor) => monitor.metadata.name === metadata.name);
    expect(spec.template.metadata.labels).toMatchObject(monitor.spec.selector.matchLabels);
    expect(monitor.metadata.labels.release).toBe("prometheus");
  }
  expect(argsOf(agent)).toContain("--bind-address=0.0.0.0");
});

test.each([
  ["cloud-provider-azure.infra.clusterName=prod", /cloud-provider-azure.*not allowed/],
  ["clusterName=prod", /clusterName.*not allowed/],
  ["cloudControllerManager.clusterCidr=10.0.0.0/8", /clusterCidr.*not allowed/],
  ["cloudNodeManager.containerResourceManagement.limitsMemory=1Gi", /limitsMemory.*not allowed/],
  ["cloudControllerManager.configureCloudRoutes=yes", /configureCloudRoutes/],
  ["cloudControllerManager.routeReconciliationPeriod=10", /routeReconciliationPeriod/],
  ["cloudNodeManager=null", /missing property 'cloudNodeManager'/],
  ["cloudProvider=aws", /cloudProvider/],
  ["image.tag=v1", /image is a value for OUTSCALE/],
  ["cloudControllerManager.cloudConfig=", /no cloud config/],
  ["cloudControllerManager.replicas=2,cloudControllerManager.leaderElect=false", /Several controllers/],
  ["cloudNodeManager.useInstanceMetadata=false", /needs cloudNodeManager.cloudConfig/],
  ["cloudNodeManager.securePort=10268", /must differ/],
  ["cloudProvider=osc,cloudControllerManager.configureCloudRoutes=true", /OUTSCALE has no cloud routes/],
  ["cloudProvider=osc,cloudControllerManager.cloudConfigSecretName=a", /is a value for Azure/],
  ["cloudProvider=osc,cloudNodeManager.windows.enabled=true", /is a value for Azure/],
  ["cloudControllerManager.imageRepository=mcr.microsoft.com/oss/kubernetes", /Go provider's repository/],
  [
    "cloudNodeManager.imageRepository=mcr.microsoft.com/oss/v2/kubernetes",
    /Set cloudNodeManager.imageRepository/,
  ],
  ["cloudProvider=osc,image.repository=outscale/cloud-provider-osc", /Go provider's repository/],
  ["cloudProvider=osc,caBundle.name=ca", /needs caBundle.key/],
])("refuses --set %s", async (setting, message) => {
  // The first line of the error is the command, which holds the setting too.
  const error = await render({}, ["--set", setting]).catch((error) => error.message.replace(/.*/, ""));
  expect(error).toMatch(message);
});

test("text in values stays text", async () => {
  const clusterName = 'a: b # "c"\n- --d';
  const { controller } = await render({
    infra: { clusterName },
    cloudControllerManager: { imageTag: 20260101 },
  });
  expect(argsOf(controller)).toContain(`--cluster-name=${clusterName}`);
  expect(controller.containers[0].image).toMatch(/:20260101$/);
});
