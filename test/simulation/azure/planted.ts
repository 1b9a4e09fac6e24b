// Faults that make the controller look, from outside, as if its code had a certain bug.
import { FINALIZER } from "../../support/harness/services.ts";
import { bodyOf } from "../harness/api-server.ts";
import type { Rule } from "../harness/checks/rules.ts";
import type { Plant } from "../harness/cloud.ts";
import { SECOND } from "../harness/time.ts";
import { TYPO } from "./workload.ts";

/** `needs` is something in the text of a scenario, without which the bug cannot show. */
type Planted = Plant & { rule: Rule; needs?: RegExp };

const isPut = ({ method, url }, type: string) => method === "PUT" && url.pathname.split("/").at(-2) === type;

const rewritingPuts = (type: string, change: (body) => unknown): Plant => ({
  cloud: (http) => (request, signal) => {
    if (!isPut(request, type)) return http(request, signal);
    const body = JSON.parse(request.body);
    change(body);
    return http({ ...request, body: JSON.stringify(body) }, signal);
  },
});

const rewritingReplies = (change: (reply) => object): Plant => ({
  cloud: (http) => (request, signal) =>
    http(request, signal).then((reply) => ({ ...reply, ...change(reply) })),
});

const delayingPuts = (type: string, ms: number): Plant => ({
  cloud:
    (http, { time }) =>
    async (request, signal) => {
      if (isPut(request, type)) await time.sleep(ms);
      return http(request, signal);
    },
});

/** `change` may alter each event of a watch, or return false to lose it. */
const misreading = (kind: string, change: (event) => unknown): Plant => ({
  kube: (transport) => async (request) => {
    const body = await transport(request);
    if (!request.path.includes(`/${kind}?watch=`)) return body;
    const rewrite = (line: string) => {
      const event = line && JSON.parse(line);
      return event && change(event) !== false ? JSON.stringify(event) : "";
    };
    return body.map((chunk) => Buffer.from(String(chunk).split("\n").map(rewrite).join("\n")));
  },
});

/** Requests to the API server that `matches` are taken to have succeeded, and are not sent. */
const skipping = (matches: (request) => boolean): Plant => ({
  kube: (transport) => async (request) =>
    matches(request) ? bodyOf(JSON.parse(request.body)) : transport(request),
});

export const PLANTED: Record<string, Planted> = {
  "takes the finalizer for granted": {
    rule: "write-before-finalizer",
    ...misreading("services", ({ object }) => (object.metadata.finalizers = [FINALIZER])),
  },
  "forgets a public IP instead of deleting it": {
    rule: "released-too-early",
    cloud(http) {
      const forgotten: string[] = [];
      const isForgotten = (id: string) => forgotten.includes(id.toLowerCase());
      return async (request, signal) => {
        const { pathname } = request.url;
        if (!/\/publicIPAddresses/.test(pathname)) return http(request, signal);
        if (request.method === "DELETE") forgotten.push(pathname.toLowerCase());
        if (isForgotten(pathname))
          return { status: request.method === "DELETE" ? 204 : 404, headers: {}, text: "" };
        const reply = await http(request, signal);
        const body = JSON.parse(reply.text || "{}");
        return {
          ...reply,
          text: JSON.stringify({ ...body, value: body.value?.filter(({ id }) => !isForgotten(id)) }),
        };
      };
    },
  },
  "writes only its own security rules": {
    rule: "foreign-changed",
    needs: /to=networkSecurityGroups/,
    ...rewritingPuts("networkSecurityGroups", ({ properties }) => {
      properties.securityRules = properties.securityRules.filter(({ name }) => !name.startsWith("foreign"));
    }),
  },
  "leaves one Service's rule out when it adds another's": {
    rule: "service-broken",
    ...rewritingPuts(
      "loadBalancers",
      ({ properties: { loadBalancingRules: rules } }) => rules.length > 2 && rules.shift(),
    ),
  },
  "takes a Node that is not ready for a deleted one": {
    rule: "node-dropped",
    needs: /pools=addresses.*add-node.*node-not-ready/s,
    ...misreading("nodes", (event) => {
      const { status } = event.object.status.conditions.find(({ type }) => type === "Ready");
      if (status === "False") event.type = "DELETED";
    }),
  },
  "takes an accepted write for a finished one": {
    rule: "address-too-early",
    ...rewritingReplies(({ text }) => ({ text: text.replace(/"(InProgress|Updating)"/g, '"Succeeded"') })),
  },
  "clears the address while it waits": {
    rule: "address-lost",
    kube: (transport) => (request) => {
      if (!/services.*status$/.test(request.path) || !request.body.includes('"False"'))
        return transport(request);
      const body = JSON.parse(request.body);
      body.status.loadBalancer = { ingress: null };
      return transport({ ...request, body: JSON.stringify(body) });
    },
  },
  "ignores a source range": {
    rule: "exposed",
    ...misreading("services", ({ object }) => delete object.spec.loadBalancerSourceRanges),
  },
  "keeps the security group waiting": {
    rule: "narrowing-late",
    ...delayingPuts("networkSecurityGroups", 35 * SECOND),
  },
  "sends no If-Match": {
    rule: "no-precondition",
    cloud: (http) => (request, signal) =>
      http({ ...request, headers: { ...request.headers, "if-match": undefined } }, signal),
  },
  "rewrites the security group when it starts": {
    rule: "write-at-rest",
    cloud(http) {
      let first = true;
      return async (request, signal) => {
        const reply = await http(request, signal);
        if (!first || !request.url.pathname.endsWith("/nsg")) return reply;
        first = false;
        return { ...reply, text: reply.text.replace('"prod"', '"other"') };
      };
    },
  },
  "believes that it has renewed the Lease": {
    rule: "write-without-lead",
    ...skipping(({ method, path }) => method === "PUT" && path.endsWith("/cloud-controller-manager")),
  },
  "refuses SCTP in silence": {
    rule: "refusal-unnamed",
    needs: /SCTP/,
    ...skipping(({ path, body }) => path.includes("/events") && body.includes("SCTP")),
  },
  "overlooks a typo": {
    rule: "typo-exposed",
    needs: new RegExp(TYPO),
    ...misreading(
      "services",
      ({ object }) => delete object.metadata.annotations[`service.beta.kubernetes.io/${TYPO}`],
    ),
  },
  "misses new Nodes": {
    rule: "node-late",
    needs: /timing=quick pools=addresses.*add-node/s,
    ...misreading("nodes", ({ object }) => object.metadata.name.endsWith("0")),
  },
  "keeps the load balancer waiting": {
    rule: "service-late",
    needs: /timing=quick/,
    ...delayingPuts("loadBalancers", 200 * SECOND),
  },
  "never says that it waits": {
    rule: "silent",
    needs: /load-balancer-sticks/,
    ...skipping(({ body = "" }) => body.includes('"False"') && !body.includes("finalizers")),
  },
  "repeats a refused write at once": {
    rule: "endless-writes",
    needs: /poison=refused.*\b666\b/s,
    cloud: (http) => async (request, signal) => {
      let reply = await http(request, signal);
      for (let tries = 0; reply.status === 400 && tries < 20; tries++) reply = await http(request, signal);
      return reply;
    },
  },
  "cuts Retry-After short": {
    rule: "retry-too-early",
    needs: /throttle/,
    ...rewritingReplies(({ status, headers }) =>
      status === 429 ? { headers: { ...headers, "retry-after": "1" } } : {},
    ),
  },
};
