// OUTSCALE's client and simulator, held to traffic from the real cloud and to its OpenAPI description.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { Reads } from "../../controller/outscale/api/reads.ts";
import { send } from "../../controller/outscale/api/writes.ts";
import { OAPI_PROBES } from "../../controller/outscale/commands/doctor.ts";
import { newTransport } from "../support/outscale/client.ts";
import { CERTIFICATE } from "../support/outscale/objects.ts";
import { newRig } from "../support/outscale/rig.ts";
import { createCloud } from "../support/outscale/simulator/cloud.ts";
import { schemaProblem } from "./outscale-schema.ts";
import { recordingPath } from "./recordings.ts";

const { signal } = new AbortController();

/** The exchanges of the operations that the controller uses. */
function exchangesOf(name) {
  const lines = readFileSync(recordingPath("outscale-real", `${name}.jsonl`), "utf8")
    .trim()
    .split("\n");
  return lines
    .map((line) => JSON.parse(line))
    .map(({ seq, path, status, req, res }) => ({
      seq,
      operation: path.split("/").at(-1),
      status,
      request: req.body ?? {},
      reply: res.body,
    }))
    .filter(({ operation }) => operation in OAPI_PROBES);
}

const [LIFECYCLE, REFUSALS] = ["lifecycle", "refusals"].map(exchangesOf);
const recorded = (operation, at = 0) => LIFECYCLE.filter((item) => item.operation === operation).at(at);

const READS = {
  ReadVms: "accountVms",
  ReadSubnets: "subnets",
  ReadRouteTables: "routeTables",
  ReadPublicIps: "publicIps",
  ReadSecurityGroups: "groups",
  ReadLoadBalancers: "loadBalancers",
};

/** The write that asks for what a recorded request did. */
function writeOf({ operation: call, request }) {
  const rule = request.Rules?.[0] ?? request;
  const source = rule.IpRange ?? rule.SecurityGroupsMembers?.[0].SecurityGroupId;
  const listeners = (request.Listeners ?? request.LoadBalancerPorts ?? []).map((item) => ({
    port: item.LoadBalancerPort ?? item,
    protocol: item.LoadBalancerProtocol,
    backendPort: item.BackendPort,
    backendProtocol: item.BackendProtocol,
  }));
  const tags = Object.fromEntries((request.Tags ?? []).map(({ Key, Value }) => [Key, Value]));
  if (request.LoadBalancerName) {
    const {
      LoadBalancerName: loadBalancer,
      Subnets = [],
      SecurityGroups: groupIds = [],
      BackendVmIds: vmIds,
    } = request;
    return {
      call,
      loadBalancer,
      listeners,
      tags,
      groupIds,
      vmIds,
      subnetId: Subnets[0],
      internal: request.LoadBalancerType === "internal",
    };
  }
  const group = request.SecurityGroupId ?? request.ResourceIds?.[0] ?? "(new group)";
  const rules = source && {
    rules: [{ protocol: rule.IpProtocol, from: rule.FromPortRange, to: rule.ToPortRange, source }],
  };
  return {
    call,
    group,
    tags,
    ...rules,
    name: request.SecurityGroupName,
    description: request.Description,
    netId: request.NetId,
  };
}

/** Makes the exchange's call through the production client, and gives it the recorded reply. */
async function replay(exchange, sent = []) {
  const connection = {
    hostOf: () => "recorded",
    send: async ({ body }) => (
      sent.push(JSON.parse(body)),
      { status: exchange.status, body: JSON.stringify(exchange.reply) }
    ),
  };
  const transport = newTransport({}, { connection, retries: 0 });
  const read = READS[exchange.operation];
  return read ? new Reads(transport)[read](signal) : send(transport, writeOf(exchange), signal);
}

describe("the client", () => {
  test("takes every reply that succeeded, and loses no item of a list", async () => {
    const exchanges = LIFECYCLE.filter(({ status }) => status === 200);
    expect(exchanges.length).toBeGreaterThan(40);
    for (const exchange of exchanges) {
      const result = await replay(exchange);
      if (READS[exchange.operation])
        expect(result).toHaveLength(exchange.reply[exchange.operation.slice(4)].length);
    }
  });

  test.each([
    ["CreateSecurityGroup", 0],
    ["CreateSecurityGroupRule", 1],
    ["CreateTags", 0],
    ["CreateLoadBalancer", 0],
    ["DeleteLoadBalancer", 0],
    ["DeleteSecurityGroup", 0],
  ])("sends the %s that the cloud accepted", async (operation, at) => {
    const [exchange, sent] = [recorded(operation, at), []];
    await replay(exchange, sent);
    expect(sent).toEqual([{ ...exchange.request, ...(operation === "CreateLoadBalancer" && { Tags: [] }) }]);
  });

  test("reads a load balancer's private IP, and that it is being deleted", async () => {
    const [live, dying] = [recorded("ReadLoadBalancers"), recorded("ReadLoadBalancers", 1)];
    const [{ PrivateIp, DnsName, SecurityGroups, NetId }] = live.reply.LoadBalancers;
    expect(await replay(live)).toMatchObject([
      {
        internal: true,
        deleting: false,
        privateIp: PrivateIp,
        dnsName: DnsName,
        netId: NetId,
        groupIds: SecurityGroups,
        listeners: [
          { port: 443, protocol: "TCP", backendPort: 8443, backendProtocol: "TCP", certificate: "" },
        ],
        healthCheck: {
          protocol: "TCP",
          port: 8443,
          path: "",
          interval: 30,
          timeout: 5,
          healthyThreshold: 10,
          unhealthyThreshold: 2,
        },
      },
    ]);
    expect(await replay(dying)).toMatchObject([{ deleting: true }]);
  });

  test("reads rules, routes, links and what was created", async () => {
    const groups = await replay(recorded("ReadSecurityGroups"));
    expect(groups.map(({ rules }) => rules)).toMatchObject([
      [{ from: 443, to: 443, source: "0.0.0.0/0" }],
      [{ from: 5432, source: groups[0].id }],
    ]);
    expect(await replay(recorded("ReadRouteTables"))).toMatchObject([{ main: false, reachesInternet: true }]);
    expect([
      await replay(recorded("ReadPublicIps")),
      await replay(recorded("ReadPublicIps", 1)),
    ]).toMatchObject([[{ linked: false }], [{ linked: true }]]);
    expect(await replay(recorded("ReadVms", 4))).toMatchObject([
      { groupIds: { length: 2 }, publicIp: expect.stringMatching(/^\d/) },
    ]);
    expect((await replay(recorded("CreateSecurityGroup"))).group.id).toBe(groups[0].id);
    expect((await replay(recorded("CreateLoadBalancer"))).loadBalancer.internal).toBe(true);
  });

  test("tells every refusal's kind", async () => {
    const exchanges = [...LIFECYCLE, ...REFUSALS].filter(({ status }) => status !== 200);
    const kinds = {};
    for (const exchange of exchanges) await replay(exchange).catch(({ code, kind }) => (kinds[code] = kind));
    const missing = ["5020", "5030", "5057", "5063", "5065"].map((code) => [code, "not-found"]);
    expect(kinds).toEqual({ ...Object.fromEntries(missing), 4104: "invalid", 9085: "conflict" });
  });
});

/** Each path in a value with its type, such as "Vms[].Tags[].Key: string". */
function shapeOf(value, path = "") {
  // The recorder has replaced some values whole, whatever their type was.
  if (/Cookie/.test(path)) return [];
  if (Array.isArray(value)) return [`${path}: array`, ...value.flatMap((item) => shapeOf(item, `${path}[]`))];
  if (typeof value !== "object") return [`${path}: ${typeof value}`];
  return Object.entries(value).flatMap(([key, item]) => shapeOf(item, `${path}.${key}`));
}

describe("the simulator", () => {
  const ask = async (cloud, operation, request) => {
    const { status, body } = await cloud.answer({ service: "api", operation, body: JSON.stringify(request) });
    return { status, reply: JSON.parse(body) };
  };
  const outcomeOf = ({ status, reply }) => [status, reply.Errors?.[0].Code];

  test.each(REFUSALS.map((item) => [item.operation, item]))(
    "refuses %s as the cloud did",
    async (operation, exchange) => {
      const answer = await ask(createCloud(), operation, exchange.request);
      expect([outcomeOf(answer), shapeOf(answer.reply).sort()]).toEqual([
        outcomeOf(exchange),
        shapeOf(exchange.reply).sort(),
      ]);
    },
  );

  test("takes groups and a load balancer through their recorded lives, with the same codes and shapes", async () => {
    const exchanges = LIFECYCLE.filter(({ operation }) => /SecurityGroup|LoadBalancer/.test(operation));
    // Time is the number of the exchange.
    let now = 0;
    const cloud = createCloud({ now: () => now });
    const { Subnets } = recorded("CreateLoadBalancer").request;
    cloud.account.addSubnet(Subnets[0], { net: recorded("CreateSecurityGroup").request.NetId });
    const deletedAt = recorded("DeleteLoadBalancer").seq;
    Object.assign(cloud.account.delays, { deleteMs: recorded("DeleteSecurityGroup", -1).seq - deletedAt });
    const ids = exchanges.flatMap(({ operation, reply }) =>
      operation === "CreateSecurityGroup" ? reply.SecurityGroup.SecurityGroupId : [],
    );
    cloud.account.newId = () => ids.shift();

    expect(exchanges.filter(({ status }) => status === 409).length).toBeGreaterThan(20);
    for (const exchange of exchanges) {
      now = exchange.seq;
      const answer = await ask(cloud, exchange.operation, exchange.request);
      const view = (item) => [exchange.seq, outcomeOf(item), shapeOf(item.reply).sort()];
      expect(view(answer)).toEqual(view(exchange));
    }
    expect(cloud.violations).toEqual([]);
  });

  test.each(["ReadVms", "ReadSubnets", "ReadRouteTables", "ReadPublicIps"])(
    "gives no field in %s that the cloud does not",
    async (operation) => {
      const cloud = createCloud();
      cloud.account.addVm({ publicIp: "192.0.2.1" });
      cloud.account.addPublicIp("192.0.2.1", { linked: true });
      const real = LIFECYCLE.filter((item) => item.operation === operation).flatMap(({ reply }) =>
        shapeOf(reply),
      );
      // Only VMs were tagged in the recording.
      const ours = shapeOf((await ask(cloud, operation, {})).reply).filter(
        (path) => operation === "ReadVms" || !path.includes("Tags[]"),
      );
      expect(ours.filter((path) => !real.includes(path))).toEqual([]);
    },
  );
});

describe("the OpenAPI description", () => {
  test("can be broken", () => {
    expect(
      schemaProblem("UpdateLoadBalancerRequest", { LoadBalancerName: "a", HealthCheck: { Port: 1 } }),
    ).toContain("Protocol");
    expect(schemaProblem("ReadLoadBalancersRequest", { ResultsPerPage: 1 })).toContain("ResultsPerPage");
  });

  test("holds for every operation that the controller and doctor send, and for the simulator's replies", async () => {
    const rig = await newRig({ retainAddressesMs: 60_000 });
    const [problems, made] = [[], new Set()];
    rig.cloud.onReply = ({ operation, request }, { status, body }) => {
      if (!(operation in OAPI_PROBES)) return;
      if (!request.DryRun) made.add(operation);
      problems.push(schemaProblem(`${operation}Request`, request));
      problems.push(
        schemaProblem(status === 200 ? `${operation}Response` : "ErrorResponse", JSON.parse(body)),
      );
    };
    rig.account.addPublicIp("192.0.2.1", { pool: "blue" });
    rig.account.addRouteTable("nat-foo");
    rig.account.subnets.splice(2);
    rig.account.subnets[1].Tags.pop();
    rig.account.delays.releaseMs = 5000;
    const check = { "healthcheck-port": "9000", "healthcheck-path": "/ok" };
    for (const [at, fixed] of [{ internal: "true" }, { "ip-pool": "blue" }, {}].entries()) {
      const uid = `uid-${at}`;
      await rig.serve({ uid, annotations: { ...fixed, "ssl-cert": CERTIFICATE } });
      await rig.serve({
        uid,
        annotations: { ...fixed, ...check, "ssl-cert": `${CERTIFICATE}2` },
        ports: { 80: 8080, 81: 8081 },
      });
      await rig.serve({ uid, annotations: fixed, loadBalancerSourceRanges: ["192.0.2.0/24"] });
      await rig.remove();
    }
    await rig.inspect(({ inspector }, signal) => inspector.doctor(rig.state(), signal));
    expect([...new Set(problems.filter(Boolean))]).toEqual([]);
    expect([...made].sort()).toEqual(Object.keys(OAPI_PROBES).sort());
  });
});
