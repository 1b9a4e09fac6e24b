// Shows Azure's notice of eviction or maintenance on the Node. It never approves an event.
import { describeError } from "../../shared/errors.ts";
import { truncate } from "../../shared/text.ts";
import { pause } from "../../shared/time.ts";
import type { MetadataClient } from "../metadata-client.ts";
import type { Condition, NodeView } from "../own-node.ts";
import type { AgentContext } from "../cloud.ts";
import { at, listAt, textAt } from "./untrusted.ts";

const EVENTS = "/metadata/scheduledevents?api-version=2020-07-01";
const COMPUTE = "/metadata/instance/compute?api-version=2021-10-01&format=json";
const POLL_MS = 1000;
/** The first call switches the service on, which can take two minutes. */
const FIRST_CALL_MS = 130_000;

const CONDITION = "VMScheduledEvent";
const GRAVEST_FIRST = ["Preempt", "Terminate", "Redeploy", "Reboot", "Freeze"];

const NOTHING_SCHEDULED: Condition = {
  type: CONDITION,
  status: "False",
  reason: "NoScheduledEvent",
  message: "Azure has scheduled nothing for this VM.",
};

export interface Notice {
  readonly type: string;
  readonly message: string;
}

/** This VM's events, the gravest first. The document also has those of its neighbours. */
export function noticesFor(vmName: string, document: unknown): Notice[] {
  if (!Array.isArray(at(document, "Events"))) throw new Error('the document has no "Events"');
  const rank = ({ type }: Notice) => (GRAVEST_FIRST.includes(type) ? GRAVEST_FIRST.indexOf(type) : Infinity);
  return listAt(document, "Events")
    .filter((event) =>
      listAt(event, "Resources").some((name) => textAt(name).toLowerCase() === vmName.toLowerCase()),
    )
    .map(toNotice)
    .sort((a, b) => rank(a) - rank(b) || a.message.localeCompare(b.message, "en"));
}

function toNotice(event: unknown): Notice {
  const type = /^[A-Za-z]{1,64}$/.exec(textAt(event, "EventType"))?.[0] ?? "Unknown";
  const notBefore = new Date(textAt(event, "NotBefore"));
  const timing =
    textAt(event, "EventStatus") === "Started"
      ? "has started"
      : Number.isNaN(notBefore.getTime())
        ? "is scheduled"
        : `is scheduled, not before ${notBefore.toISOString().replace(".000", "")}`;
  const id = truncate(textAt(event, "EventId"), 64);
  const description = truncate(textAt(event, "Description"), 300);
  return { type, message: `${type} of this VM ${timing} (Azure event ${id}). ${description}`.trim() };
}

export function conditionFor(notices: readonly Notice[]): Condition {
  const [gravest] = notices;
  if (!gravest) return NOTHING_SCHEDULED;
  const message = truncate(notices.map((notice) => notice.message).join(" "), 2000);
  return { type: CONDITION, status: "True", reason: gravest.type, message };
}

const shownOn = (node: NodeView) => node.conditions.find(({ type }) => type === CONDITION);

/** `managed` gives the Node, unless it is absent or is not the agent's to change. */
export async function announceScheduledEvents(
  client: MetadataClient,
  managed: () => NodeView | undefined,
  { node, events, log, clock, signal }: AgentContext,
): Promise<void> {
  let vmName = "";
  let switchedOn = false;
  let announced = new Set<string>();
  let lastProblem = "";

  async function poll(): Promise<void> {
    vmName ||= textAt(await client.json(COMPUTE, signal), "name");
    if (!vmName) throw new Error("IMDS did not give the VM's name");
    const document = await client.json(EVENTS, signal, switchedOn ? undefined : FIRST_CALL_MS);
    if (document === undefined) throw new Error("IMDS answered 404: this VM has no scheduled events service");
    const notices = noticesFor(vmName, document);
    switchedOn = true;
    const view = managed();
    if (!view) return;
    for (const { type, message } of notices) {
      if (announced.has(message) || shownOn(view)?.message?.includes(message)) continue;
      log.warn(message);
      events.record(node.subject, "Warning", `${type}Scheduled`, message);
    }
    announced = new Set(notices.map(({ message }) => message));
    const [shown, wanted] = [shownOn(view), conditionFor(notices)];
    // A Node that never had an event gets no condition, and so costs no write.
    if (
      wanted.message === (shown ?? NOTHING_SCHEDULED).message &&
      wanted.status === (shown?.status ?? "False")
    )
      return;
    await node.setCondition(view, wanted, signal);
    if (notices.length === 0) log.info(NOTHING_SCHEDULED.message);
  }

  const unlessStopping = (error: unknown) => (signal.aborted ? "" : describeError(error));
  await node.informer.synced(signal).catch(() => undefined);
  while (!signal.aborted) {
    const startedAt = clock.now();
    const problem = managed() ? await poll().then(() => "", unlessStopping) : "";
    if (problem && problem !== lastProblem) {
      log.warn(`Cannot keep the ${CONDITION} condition current, and will keep trying: ${problem}`);
    }
    lastProblem = problem;
    await pause(startedAt + POLL_MS - clock.now(), signal, clock);
  }
}

/** With the feature off, nobody would ever clear a condition that an earlier run set. */
export async function withdrawScheduledEvents(
  managed: () => NodeView | undefined,
  { node, log, clock, signal }: AgentContext,
): Promise<void> {
  await node.informer.synced(signal).catch(() => undefined);
  for (let view; !signal.aborted && (view = managed()) && isOurs(shownOn(view));) {
    const message = "The agent no longer watches scheduled events.";
    try {
      await node.setCondition(
        view,
        { type: CONDITION, status: "Unknown", reason: "NotWatched", message },
        signal,
      );
    } catch (error) {
      log.warn(`Cannot withdraw the ${CONDITION} condition: ${describeError(error)}`);
      await pause(30_000, signal, clock);
    }
  }
}

function isOurs(condition: Condition | undefined): boolean {
  return condition?.status === "True" && (condition.message ?? "").includes("(Azure event ");
}
