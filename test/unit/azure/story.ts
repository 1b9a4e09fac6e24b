// Tells what the planner does, round by round, in lines short enough to be checked by eye.
import { expect } from "vitest";
import { describeChange } from "../../../controller/azure/model/changes.ts";
import { namePrefixFor } from "../../../controller/azure/model/names.ts";
import { destinationsOf, portsOf, sourcesOf } from "../../../controller/azure/model/security-rules.ts";
import { GROUP_ID, Model, NETWORK, resource, SCALE_SETS, service, userIp } from "./model.ts";

export const INTERNAL = { "azure-load-balancer-internal": "true" };
export const DIRECT = { "azure-disable-load-balancer-floating-ip": "true" };
export const DENY = { "azure-deny-all-except-load-balancer-source-ranges": "true" };
export const FRIENDS = { loadBalancerSourceRanges: ["192.0.2.0/24"] };
export const DUAL = { ipFamilies: ["IPv4", "IPv6"] };
export const BY_ADDRESS = { loadBalancerBackendPoolConfigurationType: "nodeIP" };
export const LB = `${NETWORK}/loadBalancers/k8s`;
export const ILB = `${LB}-internal`;

export const ports = (...numbers) => ({ ports: numbers.map((port) => ({ port, nodePort: 30000 + port })) });
export const pinned = (address) => ({ "azure-load-balancer-ipv4": address });
export const on = (name) => ({ "azure-pip-name": name });
export const svc = (name, annotations = {}, spec = {}) => service(name, { annotations, ...spec });
/** It is left unchanged for now. */
export const waiting = (...args) => ({ ...svc(...args), hasFinalizer: false });
export const uidOf = (name) => service(name).uid;
export const prefixOf = (name) => namePrefixFor(uidOf(name));
export const ipOf = (name) => `${NETWORK}/publicIPAddresses/k8s-${prefixOf(name)}`;
export const instance = (at) => `${SCALE_SETS}/set${at % 2}/virtualMachines/${at}`;
export const ip = (name, ipAddress, tags, more = {}) =>
  resource(`${NETWORK}/publicIPAddresses/${name}`, { ipAddress, ...more }, { tags });

/** A cluster in which these Services are served. The user has the public IPs x and y. */
export function cluster(options = {}, ...services) {
  const resources = [userIp("x", "203.0.113.1"), userIp("y", "203.0.113.2"), ...(options.resources ?? [])];
  const model = new Model({ ...options, resources });
  for (const item of services) model.put(item);
  model.settle();
  return model;
}

/** A history in which writes for these requesters have failed, and they wait for their next turn. */
export const refusing = (id, ...requesters) => {
  const hit = (resource, requester) => resource === id.toLowerCase() && requesters.includes(requester);
  return {
    failure: (resource, requester) => (hit(resource, requester) ? "Azure refused." : undefined),
    selectBatch: (resource, asking) => asking.filter((requester) => !hit(resource, requester)),
  };
};

const nameIn = (hex) => Buffer.from(hex, "hex").toString().replaceAll("\0", "");

/** A Service's name prefix reads <name>. */
const shorten = (text) =>
  text
    .replace(/(?<![0-9a-f])a([0-9a-f]{25}0{6})/g, (_, hex) => `<${nameIn(hex)}>`)
    .replace(/\b([0-9a-f]{26}0{6})\b/g, (_, hex) => nameIn(hex))
    .replace(/k8s-azure-lb_(allow|deny-all)_IPv\d(_[0-9a-f]{32})?: /g, "")
    .replace(/k8s-azure-lb_allow_IPv\d_[0-9a-f]{32}/g, "allow")
    .replace(/\/subscriptions\/sub\/resourceGroups\/rg\/providers\/Microsoft\.\w+\//gi, "")
    .replaceAll("service.beta.kubernetes.io/", "");

function tellVerdicts(services, { verdicts }) {
  return services.flatMap(({ name, uid }) => {
    const { state, message, ingress, notices, overexposed, noBackends, addressCause } = verdicts.get(uid);
    const at = ingress?.map((item) => item.ip).join(" ");
    return [
      [`${name} is ${state}`, at && ` at ${at}`, overexposed && ", overexposed", message && `: ${message}`]
        .filter(Boolean)
        .join(""),
      ...(addressCause ? [`  its address changes because ${addressCause}`] : []),
      ...notices.map(
        (item) =>
          `  ${item.type} ${item.reason}${message?.includes(item.message) ? "" : `: ${item.message}`}`,
      ),
      ...(noBackends ?? []).map(
        ({ node, exclusions }) =>
          `  ${node} ${exclusions.map((item) => item.reason + (item.remedy ? ` (${item.remedy})` : "")).join(", ")}`,
      ),
    ];
  });
}

function tellRound(model, writes, round) {
  return [...new Map(writes.map((write) => [write.resource, write]).reverse()).values()]
    .reverse()
    .flatMap((write) => {
      const before = model.cloud.find(write.resource);
      model.apply(write);
      const kind = write.kind === "backend pool" ? "load balancer" : write.kind;
      const details = describeChange(kind, before, model.cloud.find(write.resource)).map((line) =>
        line.replace(/~ write it again.*/, "as it is"),
      );
      const head = `${round}. ${write.method} ${write.kind} ${write.id.split("/").at(-1)} for ${write.requesters.join(" ")}`;
      return details.length === 1
        ? `${head}: ${details[0]}`
        : [head, ...details.map((line) => `     ${line}`)];
    });
}

function tellRest({ needs, timers }) {
  const rechecks = needs.filter(({ recheck }) => recheck).map(({ scope }) => scope.id);
  return [
    ...(rechecks.length > 0 ? [`rechecks ${rechecks.join(", ")}`] : []),
    ...Array.from(timers, ([timer, ms]) => `times ${timer}: ${ms / 1000} s`),
  ];
}

const told = (lines) => ({ story: shorten(lines.join("\n")) });

expect.addSnapshotSerializer({
  test: (value) => typeof value?.story === "string",
  serialize: ({ story }) => story,
});

/** Makes the changes, and then all writes of each plan together, until there are none. */
export function play(model, ...changes) {
  for (const change of changes) model.put(change);
  const { services } = model;
  const [lines, released] = [[], []];
  for (let round = 1; round < 20;) {
    const before = model.services;
    const result = model.step();
    const gone = before.filter(({ uid }) => result.verdicts.get(uid).state === "released");
    released.push(...tellVerdicts(gone, result));
    if (result.writes.length > 0) lines.push(...tellRound(model, result.writes, round++));
    else if (gone.length === 0)
      return told([...lines, ...released, ...tellVerdicts(model.services, result), ...tellRest(result)]);
  }
  throw new Error(`${services.map(({ name }) => name)} never settle:\n${shorten(lines.join("\n"))}`);
}

/** The same for one plan: how things stand, and the writes that follow. */
export function next(model, ...changes) {
  for (const change of changes) model.put(change);
  const { services } = model;
  const result = model.step();
  return told([
    ...tellVerdicts(services, result),
    ...tellRound(model, result.writes, 1),
    ...tellRest(result),
  ]);
}

/** Makes the changes, and all the writes that follow. */
export function after(model, ...changes) {
  for (const change of changes) model.put(change);
  model.settle();
  return model;
}

/** Makes the changes, and gives a line for each write of the next plan, which is not carried out. */
export function due(model, ...changes) {
  for (const change of changes) model.put(change);
  return model
    .plan()
    .writes.map(({ method, id, requesters }) =>
      shorten(`${method} ${id.split("/").at(-1)} for ${requesters.join(" ")}`),
    );
}

/** Takes the changes as far as they go without a write to this resource. */
export function upTo(id, model, ...changes) {
  model.history = { selectBatch: (target, asking) => (target === id.toLowerCase() ? [] : asking) };
  after(model, ...changes).history = {};
  return model;
}

/** The security group's rules, a line each. */
export const access = (model) =>
  model.securityRules
    .map((rule) => {
      const { access: effect, protocol } = rule.properties;
      return `${effect} ${protocol} ${portsOf(rule)} from ${sourcesOf(rule)} to ${destinationsOf(rule)}`;
    })
    .sort();

/** The names in one of a load balancer's lists. */
export const namesIn = (model, id, list) => model.find(id)?.properties[list].map(({ name }) => shorten(name));

/** Such as "held 240.0.0.1". */
export function standing(model, name) {
  const { state, ingress = [] } = model.verdict(name);
  return [state, ...ingress.map((item) => item.ip)].join(" ");
}

export function gone(name, annotations, spec) {
  return svc(name, annotations, { ...spec, deleting: true });
}

/** A rule as a cloud provider writes it. */
export const securityRule = (name, from, to, port, more = {}) => ({
  name,
  properties: {
    ...{
      access: "Allow",
      direction: "Inbound",
      protocol: "Tcp",
      sourcePortRange: "*",
      sourceAddressPrefix: from,
    },
    ...{ destinationAddressPrefixes: [to].flat(), destinationPortRange: String(port), ...more },
  },
});

/** Puts rules after those that are there, or with `replace` in their place. */
export function seedRules(model, rules, { replace = false } = {}) {
  model.edit(GROUP_ID, ({ properties }) => {
    const kept = replace ? [] : (properties.securityRules ?? []);
    const numbered = rules.map((rule, at) => ({
      ...rule,
      properties: { priority: (replace ? 500 : 600) + at, ...rule.properties },
    }));
    properties.securityRules = [...kept, ...numbered];
  });
}
