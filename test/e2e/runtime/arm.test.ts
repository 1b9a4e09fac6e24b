import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { apiVersionOf, targetOf, urlOf } from "../../../shared/azure/arm/target.ts";
import { ArmError } from "../../../shared/azure/arm/arm.ts";
import { Throttle } from "../../../shared/azure/arm/throttle.ts";
import { sleep, until } from "../../support/harness/index.ts";
import {
  BALANCERS,
  GROUP,
  inTurn,
  listen,
  MACHINES,
  never,
  refusal,
  scriptedAzure,
} from "./scripted-azure.ts";

const id = `${BALANCERS}/lb`;
const put = { method: "PUT", id, body: { unheardOf: 1 } };
const ok = { body: {} };
const started = (headers = {}) => ({
  status: 201,
  body: {},
  headers: { "azure-asyncoperation": "/op", ...headers },
});
const throttled = refusal(429, "SubscriptionRequestsThrottled", { headers: { "retry-after": "1" } });
const failureOf = (promise) =>
  promise.then(
    () => expect.unreachable("it succeeded"),
    (error) => error,
  );

describe("addresses", () => {
  test.each([
    ["Microsoft.Network/loadBalancers/a/backendAddressPools/b", "2025-05-01", "2018-11-01"],
    ["Microsoft.Network/privateLinkServices", "2025-05-01", "2019-03-01"],
    ["Microsoft.Compute/virtualMachines/networkInterfaces", "2025-04-01", "2017-12-01"],
    ["Microsoft.Compute/availabilitySets/a", "2025-04-01", "2019-07-01"],
    ["Microsoft.Compute/virtualMachineScaleSets/providers/virtualMachines", "2025-04-01", "2019-07-01"],
    [
      "Microsoft.Compute/virtualMachineScaleSets/a/virtualMachines/0/networkInterfaces/n",
      "2018-10-01",
      "2018-10-01",
    ],
    ["Microsoft.Authorization/permissions", "2022-04-01", "2015-07-01"],
    ["Microsoft.Compute", "2021-04-01", "2021-04-01"],
  ])("%s has its API version", (path, current, stack) => {
    const target = targetOf(`${GROUP}/providers/${path}`);
    expect([apiVersionOf(target, false), apiVersionOf(target, true)]).toEqual([current, stack]);
  });

  test("any name stays one segment of the path", () => {
    const names = fc.string({ unit: fc.constantFrom(..."a.%2eE?#\\ é\t;"), minLength: 1 });
    const property = fc.property(names, (name) => {
      fc.pre(name !== "." && name !== "..");
      const url = urlOf("https://arm.test/", `${BALANCERS}/${name}`, { $filter: name });
      expect(decodeURIComponent(url.pathname)).toBe(`${BALANCERS}/${name}`);
      expect([...url.searchParams]).toEqual([["$filter", name]]);
    });
    return fc.assert(property, { seed: 1 });
  });

  test("an empty, . or .. name is never sent", async () => {
    const { arm, requests } = await scriptedAzure();
    for (const name of ["", ".", "..", "../publicIPAddresses/x"]) {
      await expect(arm.write({ method: "DELETE", id: `${BALANCERS}/${name}` }, never)).rejects.toThrow(
        "is not a resource ID",
      );
    }
    expect(requests).toEqual([]);
  });
});

describe("reads", () => {
  test("a list follows its links through empty pages", async () => {
    const pages = [
      { value: [1], nextLink: "?page=2" },
      { value: [], nextLink: "?page=3" },
      { value: [2], nextLink: null },
    ];
    const { arm } = await scriptedAzure(inTurn(...pages.map((body) => ({ body }))));
    expect(await arm.list(BALANCERS, never)).toEqual([1, 2]);
  });

  test.each([
    ["vanishes", refusal(404, "NotFound"), "incomplete"],
    ["is forbidden", refusal(403, "AuthorizationFailed"), "403 AuthorizationFailed"],
    ["has no list", ok, "not a list"],
    ["is not JSON", { body: "<html>" }, "not a JSON object"],
    ["links to itself", { body: { value: [], nextLink: "?page=2" } }, "circle"],
  ])("a list is never partial when a page %s", async (_, second, message) => {
    const { arm } = await scriptedAzure(inTurn({ body: { value: [1], nextLink: "?page=2" } }, second));
    await expect(arm.list(BALANCERS, never)).rejects.toThrow(message);
  });

  test("no token goes to another origin", async () => {
    const other = await listen(() => ok);
    const { arm } = await scriptedAzure(({ method, path }) => {
      if (method === "PUT") return started({ "azure-asyncoperation": `${other.url}/op` });
      return path === id
        ? { status: 302, headers: { location: other.url } }
        : { body: { value: [], nextLink: other.url } };
    });
    await expect(arm.list(BALANCERS, never)).rejects.toThrow("tokens go only to");
    await expect(arm.write(put, never)).rejects.toThrow("outcome of PUT loadBalancers/lb is unknown");
    await expect(arm.get(id, never)).rejects.toThrow("302");
    expect(other.requests).toEqual([]);
  });

  test("only Azure's own 404 about the resource means absent", async () => {
    const replies = [
      refusal(404, "ResourceNotFound"),
      refusal(404, "SubscriptionNotFound"),
      { status: 404, body: "<html>" },
    ];
    const { arm } = await scriptedAzure(inTurn(...replies));
    expect(await arm.get(id, never)).toBeUndefined();
    for (const call of [() => arm.get(id, never), () => arm.write({ method: "DELETE", id }, never)]) {
      expect(await failureOf(call())).not.toBeInstanceOf(ArmError);
    }
  });

  test("a read outlasts a reset, a silence and a 503", async () => {
    const replies = inTurn("reset", new Promise(() => undefined), refusal(503, "Busy"), {
      body: { name: "lb" },
    });
    const { arm } = await scriptedAzure(replies, { timeoutMs: 4000 });
    expect(await arm.get(id, never)).toEqual({ name: "lb" });
  });
});

describe("writes", () => {
  test("the body and the conditions arrive as given, and no secret is logged", async () => {
    const { arm, requests, logged } = await scriptedAzure(() => ok, { config: { userAgent: "mine" } });
    await arm.write({ ...put, etag: 'W/"1"' }, never);
    await arm.write({ ...put, create: true }, never);
    expect(requests).toMatchObject([
      {
        body: '{"unheardOf":1}',
        headers: { "if-match": 'W/"1"', "user-agent": "mine", authorization: "Bearer home-1" },
      },
      { headers: { "if-none-match": "*" } },
    ]);
    expect(logged.join()).toContain("PUT");
    expect(logged.join()).not.toMatch(/hunter2|home-1/);
  });

  test.each([
    ["reset"],
    [refusal(500, "InternalServerError")],
    [refusal(412, "PreconditionFailed")],
    [throttled],
  ])("a failed write is not sent again (%#)", async (reply) => {
    const { arm, requests } = await scriptedAzure(() => reply);
    await failureOf(arm.write(put, never));
    expect(requests).toHaveLength(1);
  });

  test("a 200 with an operation is polled, no sooner than Retry-After", async () => {
    const first = {
      ...started({ "retry-after": "1" }),
      status: 200,
      body: { properties: { provisioningState: "Succeeded" } },
    };
    const { arm, requests } = await scriptedAzure(
      inTurn(first, { body: { status: "Whatever" } }, "reset", { body: { status: "Succeeded" } }),
    );
    await arm.write(put, never);
    expect(requests.map(({ path }) => path)).toEqual([id, "/op", "/op", "/op"]);
    expect(requests[1].at - requests[0].at).toBeGreaterThanOrEqual(1000);
  });

  const located = { status: 202, headers: { location: "/result" } };
  const state = (provisioningState) => ({ body: { properties: { provisioningState } } });
  const superseded = refusal(200, "Canceled", { details: ["CanceledAndSupersededDueToAnotherOperation"] });

  test.each([
    ["a Location", [located, located, { status: 204 }]],
    ["a provisioning state", [state("Updating"), state("Updating"), state("Succeeded")]],
  ])("%s is followed to its end", async (_, replies) => {
    const { arm, requests } = await scriptedAzure(inTurn(...replies));
    await arm.write(put, never);
    expect(requests).toHaveLength(3);
  });

  test.each([
    [
      ["Canceled", "CanceledAndSupersededDueToAnotherOperation"],
      [started(), { body: { status: "Canceled", ...superseded.body } }],
    ],
    [["Failed"], [started(), { body: { status: "Failed" } }]],
    [["InUse"], [located, refusal(400, "InUse")]],
    [["Failed"], [state("Updating"), state("Failed")]],
  ])("a failed operation gives its codes: %j", async (codes, replies) => {
    const { arm } = await scriptedAzure(inTurn(...replies));
    expect(await failureOf(arm.write(put, never))).toMatchObject({ name: "ArmError", status: 0, codes });
  });

  test.each([[started()], [located]])(
    "a vanished operation is neither success nor refusal (%#)",
    async (first) => {
      const { arm } = await scriptedAzure(inTurn(first, refusal(404, "NotFound")));
      const error = await failureOf(arm.write({ method: "DELETE", id }, never));
      expect(error).not.toBeInstanceOf(ArmError);
      expect(error.message).toContain("is unknown");
    },
  );

  test("deleting what is absent succeeds", async () => {
    const { arm } = await scriptedAzure(inTurn({ status: 204 }, refusal(404, "ResourceGroupNotFound")));
    await expect(arm.write({ method: "DELETE", id }, never)).resolves.toEqual({ requestIds: {} });
    await expect(arm.write({ method: "DELETE", id }, never)).resolves.toEqual({ requestIds: {} });
  });

  test("a lane limits requests, and their operations overlap", async () => {
    let [open, widest, accepted] = [0, 0, 0];
    const { arm } = await scriptedAzure(async ({ method }) => {
      if (method === "GET") return { body: { status: accepted === 6 ? "Succeeded" : "InProgress" } };
      widest = Math.max(widest, ++open);
      await until("a second request", () => widest > 1, { intervalMs: 5 });
      await sleep(20);
      open--;
      accepted++;
      return started();
    });
    await Promise.all(
      Array.from({ length: 6 }, () => arm.write({ ...put, lane: { name: "a", width: 2 } }, never)),
    );
    expect(widest).toBe(2);
  });
});

describe("throttling", () => {
  const long = { headers: { "retry-after": "600" } };

  test("after a 429, requests of that kind wait it out", async () => {
    const exchanges = [];
    const { arm, requests } = await scriptedAzure(inTurn(throttled, ok), {
      onExchange: (e) => exchanges.push(e),
    });
    expect(await failureOf(arm.write(put, never))).toMatchObject({ status: 429 });
    await Promise.all([
      arm.write({ ...put, id: `${MACHINES}/vm` }, never),
      arm.write({ method: "DELETE", id }, never),
    ]);
    for (const { at } of requests.slice(1)) expect(at - requests[0].at).toBeGreaterThanOrEqual(1000);
    expect(exchanges.map(({ throttled }) => throttled)).toEqual([true, false, false]);
  });

  test("a throttled read waits, and is never absence", async () => {
    const { arm, requests } = await scriptedAzure(inTurn(throttled, { body: { name: "lb" } }));
    expect(await arm.get(id, never)).toEqual({ name: "lb" });
    expect(requests[1].at - requests[0].at).toBeGreaterThanOrEqual(1000);
  });

  // Each of these would time out behind the ten-minute gate.
  test.each([
    [
      "throttled writes hold up no read",
      id,
      refusal(429, "TooManyRequests", long),
      (arm) => arm.get(id, never),
    ],
    [
      "a locked resource holds up no other",
      `${BALANCERS}/locked`,
      refusal(429, "RetryableError", { ...long, details: ["RetryableErrorDueToAnotherOperation"] }),
      (arm) => arm.write(put, never),
    ],
    [
      "Compute's own limit holds up no load balancer",
      `${MACHINES}/vm`,
      refusal(429, "OperationNotAllowed", { ...long, details: ["TooManyRequests"] }),
      (arm) => arm.write(put, never),
    ],
  ])("%s", async (_, first, reply, next) => {
    const { arm, requests } = await scriptedAzure(inTurn(reply, ok));
    await failureOf(arm.write({ ...put, id: first }, never));
    await next(arm);
    expect(requests).toHaveLength(2);
  });

  test("a write at the gate is dropped when its signal aborts or the lead lapses", async () => {
    let leader = true;
    const { arm, requests } = await scriptedAzure(inTurn(throttled, ok), { mayWrite: () => leader });
    await failureOf(arm.write(put, never));
    const stop = new AbortController();
    const waiting = [failureOf(arm.write(put, stop.signal)), failureOf(arm.write(put, never))];
    stop.abort();
    leader = false;
    expect(await Promise.all(waiting)).toMatchObject([{ name: "AbortError" }, { name: "NotSentError" }]);
    expect(requests).toHaveLength(1);
  });

  test("a write is dropped when the lead lapses while it connects", async () => {
    let leader = true;
    const { arm, requests, server } = await scriptedAzure(() => ok, { mayWrite: () => leader });
    server.on("connection", () => (leader = false));
    expect(await failureOf(arm.write(put, never))).toMatchObject({ name: "NotSentError" });
    expect(await arm.get(id, never)).toEqual({});
    expect(requests.map(({ method }) => method)).toEqual(["GET"]);
  });

  test.each([
    ["GET", 250, 25],
    ["PUT", 200, 10],
    ["DELETE", 200, 10],
  ])("a burst of %ss stays inside Azure's bucket", async (kind, size, perSecond) => {
    const throttle = new Throttle();
    const start = performance.now();
    await Promise.all(Array.from({ length: size + 2 }, () => throttle.admit(kind, targetOf(id), never)));
    expect(performance.now() - start).toBeGreaterThanOrEqual(2000 / perSecond);
  });
});
