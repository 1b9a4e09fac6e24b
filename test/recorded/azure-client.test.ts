// Real Resource Manager's replies, through the production client. Nothing here opens a connection.
import { describe, expect, test } from "vitest";
import { ArmError } from "../../shared/azure/arm/arm.ts";
import { readConfig } from "../../shared/azure/config/config.ts";
import { connectAzure } from "../../shared/azure/connect.ts";
import { createLogger } from "../../shared/log.ts";
import { readRecording, readRecordings } from "./recordings.ts";

const never = new AbortController().signal;
const GROUP = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/rg";
const BALANCER = `${GROUP}/providers/Microsoft.Network/loadBalancers/kubernetes`;

/** A client whose requests `answer` replies to, on a clock where every wait is over at once. */
async function clientOf(answer, cloud = "AzurePublicCloud") {
  let now = 0;
  const clock = {
    now: () => now,
    date: () => new Date(now),
    random: () => 0,
    after(ms, callback) {
      const timer = setImmediate(() => callback((now += ms)));
      return () => clearImmediate(timer);
    },
  };
  const sent = [];
  const http = async (request) => {
    request.beforeSend?.();
    sent.push({ ...request, at: now });
    const { status, headers = {}, body } = answer(request, sent.length - 1);
    return { status, headers, text: body === undefined ? "" : JSON.stringify(body) };
  };
  const { arm } = await connectAzure(
    {
      ...{ config: readConfig({ cloud }).config, env: {}, http, clock, mayWrite: () => true },
      log: createLogger({ format: "text", verbosity: 0 }, () => undefined),
      signInInstead: async () => ({ token: "t", expiresOnTimestamp: 1e15 }),
    },
    never,
  );
  return { arm, sent };
}

const idOf = ({ url }) => decodeURIComponent(new URL(url).pathname);
const isPoll = ({ request }) => /\/(operations|operationResults)\//i.test(request.url);
const cloudOf = ({ url }) => (url.includes("chinacloudapi") ? "AzureChinaCloud" : "AzurePublicCloud");
const outcomeOf = (work) =>
  work.then(
    (value) => ({ value }),
    (error) => ({ error }),
  );

function expectRefusal({ error }, { status, body }) {
  expect(error).toBeInstanceOf(ArmError);
  expect([error.status, error.codes[0]]).toEqual([status, body.error.code]);
  expect(error.nature).toBe(status === 412 ? "passing" : "refused");
}

async function replayRead({ request, reply }) {
  const { arm, sent } = await clientOf(() => reply, cloudOf(request));
  const id = idOf(request);
  const isList =
    reply.body.value !== undefined || (id.split("/").length % 2 === 0 && !/instanceView$/.test(id));
  const outcome = await outcomeOf(isList ? arm.list(id, never) : arm.get(id, never));
  expect(sent.map(({ url }) => url.origin + url.pathname)).toEqual([request.url.split("?")[0]]);
  if (reply.status === 200) expect(outcome).toEqual({ value: isList ? reply.body.value : reply.body });
  else if (reply.status === 404) expect(outcome).toEqual({ value: undefined });
  else expectRefusal(outcome, reply);
}

/** `later` are the exchanges that follow it. Returns those that the client asked for. */
async function replayWrite({ request, reply }, later) {
  const link = reply.headers?.["azure-asyncoperation"];
  const unfinished = !link && reply.body?.properties?.provisioningState === "Updating";
  const follows = link
    ? (poll) => poll.url === link
    : (read) => unfinished && read.method === "GET" && idOf(read) === idOf(request);
  const recorded = later.filter((exchange) => follows(exchange.request));
  // The recorder's client did not poll an operation whose first reply said Succeeded. Ours does.
  const unpolled = link && recorded.length === 0;
  if (unpolled) expect(reply.body.properties.provisioningState).toBe("Succeeded");
  const polls = unpolled ? [{ reply: { status: 200, body: { status: "Succeeded" } } }] : recorded;
  const end = polls.findIndex((poll) => poll.reply.body.status !== "InProgress");
  const replies = [reply, ...polls.slice(0, end + 1).map((poll) => poll.reply)];

  const { arm, sent } = await clientOf((_, at) => replies[at], cloudOf(request));
  // The client sends no PATCH, and a PATCH is answered as a PUT is.
  const method = request.method === "PATCH" ? "PUT" : request.method;
  const outcome = await outcomeOf(arm.write({ method, id: idOf(request), body: request.body }, never));

  expect(sent).toHaveLength(replies.length);
  for (const [at, poll] of sent.slice(1).entries()) {
    if (link) expect(poll.url.href).toBe(link);
    expect(poll.at - sent[at].at).toBeGreaterThanOrEqual(1000 * (replies[at].headers?.["retry-after"] ?? 0));
  }
  const last = replies.at(-1).body;
  if (reply.status >= 400) expectRefusal(outcome, reply);
  else if (last?.status === "Failed") {
    expect(outcome.error).toMatchObject({ status: 0, codes: expect.arrayContaining([last.error.code]) });
    expect(outcome.error.message).toContain(last.error.message.slice(0, 60));
  } else {
    // An etag that was shown while the resource was Updating is not the final one, and must not be handed on.
    const final = [reply.body, last].find((body) => body?.properties?.provisioningState === "Succeeded");
    expect(outcome).toMatchObject({ value: { resource: method === "PUT" ? final : undefined } });
  }
  return polls.slice(0, end + 1);
}

/** Our client stops at the status URL's last word. Others go on to the Location URL, which ours uses if it is the only one. */
async function replayLocation(poll, exchanges) {
  const write = exchanges.find(({ reply }) =>
    [reply.headers?.location, reply.headers?.["azure-asyncoperation"]].includes(poll.request.url),
  );
  const accepted = { status: 202, headers: { location: poll.request.url } };
  const { arm, sent } = await clientOf((_, at) => [accepted, poll.reply][at], cloudOf(poll.request));
  await arm.write({ method: "DELETE", id: idOf(write.request) }, never);
  expect(sent[1].url.href).toBe(poll.request.url);
}

const recordings = readRecordings("azure-real", "exchanges");

test.each(recordings)("every reply of %s is understood", async (_, { exchanges }) => {
  const polled = new Set();
  for (const [at, exchange] of exchanges.entries()) {
    try {
      if (exchange.request.method !== "GET") {
        for (const poll of await replayWrite(exchange, exchanges.slice(at + 1))) polled.add(poll);
      } else if (!isPoll(exchange)) await replayRead(exchange);
      else if (!polled.has(exchange)) await replayLocation(exchange, exchanges);
    } catch (error) {
      throw Object.assign(error, { message: `entry ${exchange.entry}: ${error.message}` });
    }
  }
});

test("a recorded list reads the same in pages, an empty one among them", async () => {
  const lists = recordings
    .flatMap(([, { exchanges }]) => exchanges)
    .filter(({ reply }) => reply.body?.value?.length > 1);
  expect(lists.length).toBeGreaterThan(0);
  for (const { request, reply } of lists) {
    const pages = [[], ...reply.body.value.map((item) => [item])];
    const linkTo = (at) => (at < pages.length ? `${request.url}&%24skiptoken=a%2Bb${at}` : undefined);
    const page = (_, at) => ({ ...reply, body: { value: pages[at], nextLink: linkTo(at + 1) } });
    const { arm, sent } = await clientOf(page, cloudOf(request));
    expect(await arm.list(idOf(request), never)).toEqual(reply.body.value);
    expect(sent.at(-1).url.href).toBe(linkTo(pages.length - 1));
  }
});

describe.each(readRecording("azure-real", "errors.json"))(
  "the error $name",
  ({ nature, status, headers, body }) => {
    const reply = { status, headers, body };
    const operation = {
      status: 201,
      headers: { "azure-asyncoperation": "https://management.azure.com/subscriptions/0/operations/1" },
    };

    test(`is ${nature}, and pauses other writes only if it is throttled`, async () => {
      const replies = status === 200 ? [operation, reply] : [reply];
      const { arm, sent } = await clientOf((_, at) => replies[at]);
      const { error } = await outcomeOf(arm.write({ method: "PUT", id: BALANCER, body: {} }, never));
      expect(error).toMatchObject({ nature, status: status === 200 ? 0 : status });
      expect(error.codes.length).toBeGreaterThan(0);
      expect(sent).toHaveLength(replies.length);
      expect(arm.pausedUntil("PUT", `${BALANCER}-internal`) !== undefined).toBe(nature === "throttled");
    });

    if (status === 200) return;
    test(`on a read ${nature === "refused" ? "is final" : "is waited out"}`, async () => {
      const { arm, sent } = await clientOf((_, at) =>
        at === 0 ? reply : { status: 200, body: { id: BALANCER } },
      );
      const { value } = await outcomeOf(arm.get(BALANCER, never));
      expect([value?.id, sent.length]).toEqual(nature === "refused" ? [undefined, 1] : [BALANCER, 2]);
      if (nature === "throttled")
        expect(sent[1].at).toBeGreaterThanOrEqual(1000 * (headers?.["retry-after"] ?? 1));
    });
  },
);
