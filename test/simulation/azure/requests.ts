// The way from a process to the simulated Azure, and the rules that each request is held to.
import type { Http } from "../../../shared/azure/http.ts";
import type { SimulatedAzure } from "../../support/azure/simulator/azure.ts";
import type { Call } from "../../support/azure/simulator/frontend.ts";
import { lower, parsePath } from "../../support/azure/simulator/ids.ts";
import type { Process } from "../harness/process.ts";
import { SECOND } from "../harness/time.ts";
import type { World } from "../harness/world.ts";

export const pathOf = (id: string) => id.split("/").slice(7).join("/");
export const labelOf = ({ method, id }: Call) =>
  `${method} ${/\/resourceGroups\/rg\//i.test(id) ? "" : `${parsePath(id).group}: `}${pathOf(id)}`;

/** The requests that a reply's Retry-After is about, as Azure's limits are scoped. */
function covers(told: Call, { method, id }): boolean {
  const { by, policy = "" } = told.limit ?? {};
  const [ours, theirs] = [parsePath(id), parsePath(told.id)];
  if (method !== told.method || !ours) return false;
  if (by === "resource manager") return true;
  if (by === "network") return lower(ours.provider) === lower(theirs.provider);
  if (policy.endsWith("SubscriptionMaximum"))
    return ours.type === theirs.type && ours.collection === theirs.collection;
  return lower(id) === lower(told.id);
}

export function connect(world: World, azure: SimulatedAzure, process: Process): Http {
  const { time, checker } = world;
  let waits: { told: Call; until: number }[] = [];

  function checkTurn({ method, url }) {
    const id = decodeURIComponent(url.pathname);
    if (method !== "GET") checker.sending(process, `${method} ${pathOf(id)}`);
    waits = waits.filter(({ until }) => until > time.now());
    const wait = waits.find(({ told }) => covers(told, { method, id }));
    if (!wait) return;
    const early = `${wait.until - time.now()} ms before the end of the Retry-After of ${labelOf(wait.told)}`;
    world.violate("retry-too-early", `${process.name} sent ${method} ${pathOf(id)} ${early}`);
  }

  function noteWait(call: Call, { status, headers }) {
    const link = headers["azure-asyncoperation"];
    if (!headers["retry-after"]) return;
    const told = link && status < 400 ? { method: "GET", id: new URL(link).pathname } : call;
    waits.push({ told, until: time.now() + headers["retry-after"] * SECOND });
  }

  const http: Http = async (request, signal) => {
    let call: Call;
    const beforeSend = () => {
      request.beforeSend?.();
      checkTurn(request);
    };
    const latencyMs = world.random("Azure's latency").between(35, 120);
    const reply = await process.carry(
      { signal, write: request.method !== "GET", latencyMs, beforeSend },
      async () => {
        const answering = azure.answer(request, process);
        call = azure.calls.pop();
        const answer = await answering;
        const refused =
          call.status === 0 || (call.status >= 400 && (call.kind === "write" || call.status !== 404));
        if (refused)
          world.trace(
            `${process.name} ${labelOf(call)}: ${call.status || "no reply"} ${call.code ?? ""}`.trim(),
          );
        if (call.kind === "write" && (call.status === 400 || call.status === 403)) attempted(world, call);
        if (call.kind === "write" && (call.status === 0 || call.status >= 500))
          checker.outcomeUnseenAt = time.now();
        return answer;
      },
    );
    if (!reply) throw new Error(`no reply from ${request.url.host}`);
    noteWait(call, reply);
    return reply;
  };
  return world.plant.cloud?.(http, world) ?? http;
}

/** What changes with every write, by Azure's doing or a policy's, makes no new difference. */
function contentOf({ body }: Pick<Call, "body">): string {
  const volatile = ["etag", "provisioningState", "lastModified"];
  return JSON.stringify(body ?? "", (key, value) => (volatile.includes(key) ? undefined : value));
}

const asSent = new WeakMap<Call, string>();

/**
 * Call it before a policy can alter the body, which would make two different writes look alike. So would closing one
 * port after another, which leaves the same security group each time, deleting load balancers of the same name, and
 * a repair that also puts tags back.
 */
export function noteContent(azure: SimulatedAzure, call: Call) {
  const before = azure.store.get(call.id);
  const { securityRules = [], loadBalancingRules } = before?.properties ?? {};
  const rules = (call.method === "DELETE" && loadBalancingRules) || securityRules;
  asSent.set(
    call,
    contentOf(call) + contentOf({ body: before?.tags }) + rules.map(({ name }) => name).join(),
  );
}

export function attempted(world: World, call: Call) {
  world.checker.attempted(call.caller, labelOf(call), asSent.get(call) ?? contentOf(call));
}

/** Call it when a write arrives. Only a public IP or a Private Link service can be one Service's alone. */
export function checkPrecondition(world: World, azure: SimulatedAzure, call: Call) {
  const own = call.method === "DELETE" && /^(publicIPAddresses|privateLinkServices)/i.test(call.type);
  if (call.method === "POST" || own || call.ifMatch || call.ifNoneMatch || !azure.store.find(call.id)) return;
  world.violate("no-precondition", `${labelOf(call)} has no If-Match`);
}
