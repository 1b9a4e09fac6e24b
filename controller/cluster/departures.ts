// Which Nodes have been deleted. A machine that is no Node may be one that has yet to register, so only a list of
// the earlier Nodes can tell. It is kept in a Lease, to outlast the controller.
import { gunzipSync, gzipSync } from "node:zlib";
import { describeError } from "../../shared/errors.ts";
import { isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { readLease, writeLease, type Lease } from "../../shared/kube/lease.ts";
import type { Logger } from "../../shared/log.ts";
import { backoff, pause, Trigger, type Clock } from "../../shared/time.ts";
import type { Node } from "./node.ts";

const LEASE = { namespace: "kube-system", name: "cloud-controller-manager-nodes" };
/** Gzip in base64, of one line for each Node: its provider ID and internal addresses, with spaces between. */
const ANNOTATION = "cloud-controller-manager/nodes";
const MAX_BYTES = 16 * 2 ** 20;
/** Long enough to take a deleted Node's machine out of its pools, even through an outage. */
const DEPARTED_MS = 60 * 60_000;

interface Context {
  readonly kube: KubeClient;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

const lineOf = ({ providerId, internalIps }: Node): string => [providerId, ...internalIps].join(" ");

function nodeOf(line: string): Node {
  const [providerId = "", ...addresses] = line.split(" ");
  return {
    name: providerId,
    uid: line,
    createdAt: 0,
    deleting: false,
    labels: {},
    providerId,
    podCidrs: [],
    taints: [],
    internalIps: addresses,
    ready: false,
    networkUnavailable: undefined,
    scheduledEvent: undefined,
  };
}

function linesIn(lease: Lease | undefined): string[] {
  const packed = lease?.metadata?.annotations?.[ANNOTATION];
  const text = packed && gunzipSync(Buffer.from(packed, "base64"), { maxOutputLength: MAX_BYTES });
  return text ? text.toString().split("\n").filter(Boolean) : [];
}

/** Empty if the list cannot be read: no machine is then taken for a deleted Node's. */
async function readLines({ kube, log, signal }: Context): Promise<string[]> {
  try {
    return linesIn(await readLease(kube, LEASE, signal));
  } catch (error) {
    log.debug(`Cannot read Lease ${LEASE.name}: ${describeError(error)}`);
    return [];
  }
}

/** For a command, which looks once. */
export async function readDeparted(context: Context, nodes: readonly Node[]): Promise<Node[]> {
  const present = new Set(nodes.map(lineOf));
  return (await readLines(context)).filter((line) => !present.has(line)).map(nodeOf);
}

export class Departures {
  readonly #context: Context & { readonly clock: Clock };
  readonly #changed: Trigger;
  /** By line. A Node whose address has changed leaves its old line here too. */
  readonly #gone = new Map<string, { readonly node: Node; readonly at: number }>();
  #present: ReadonlySet<string> = new Set();
  #nodes: readonly Node[] | undefined;
  #departed: readonly Node[] = [];
  #needed = false;

  constructor(context: Context & { readonly clock: Clock }) {
    this.#context = context;
    this.#changed = new Trigger(context.clock);
  }

  async start(): Promise<void> {
    const stored = await readLines(this.#context);
    this.#present = new Set(stored);
    void this.#keepStored(stored.sort().join("\n"));
  }

  /** `needed` is false while no Service has a pool, and nothing is stored then. */
  among(nodes: readonly Node[], needed: boolean): readonly Node[] {
    if (needed !== this.#needed) this.#changed.fire();
    this.#needed = needed;
    const now = this.#context.clock.now();
    const isOver = ({ at }: { at: number }) => now - at > DEPARTED_MS;
    if (nodes === this.#nodes && !this.#gone.values().take(1).some(isOver)) return this.#departed;
    const present = new Set(nodes.map(lineOf).filter(Boolean));
    for (const line of this.#present.difference(present))
      this.#gone.set(line, { node: nodeOf(line), at: now });
    for (const [line, entry] of this.#gone) if (present.has(line) || isOver(entry)) this.#gone.delete(line);
    [this.#nodes, this.#present] = [nodes, present];
    this.#changed.fire();
    return (this.#departed = Array.from(this.#gone.values(), ({ node }) => node));
  }

  async #keepStored(first: string): Promise<void> {
    const { kube, log, clock, signal } = this.#context;
    for (let stored = first, failures = 0; !signal.aborted;) {
      if (failures === 0) await this.#changed.wait(signal);
      const text = [...this.#present, ...this.#gone.keys()].sort().join("\n");
      try {
        if (this.#needed && text !== stored) {
          const lease = await readLease(kube, LEASE, signal);
          const packed = gzipSync(text).toString("base64");
          const annotations = { ...lease?.metadata?.annotations, [ANNOTATION]: packed };
          const created = lease ?? (await writeLease(kube, LEASE, { spec: {} }, signal));
          await writeLease(
            kube,
            LEASE,
            { ...created, metadata: { ...created.metadata, annotations } },
            signal,
          );
          stored = text;
        }
        failures = 0;
      } catch (error) {
        if (++failures === (isStatus(error, 403) ? 1 : 5)) {
          log.warn(
            `Cannot list the Nodes in Lease ${LEASE.namespace}/${LEASE.name}, so one that is deleted while no controller runs will stay in its pool. ` +
              `Let the controller get, create and update that Lease. ${describeError(error)}`,
          );
        }
      }
      await pause(
        failures > 0 ? backoff(failures, 1000, 10 * 60_000, clock) : this.#present.size,
        signal,
        clock,
      );
    }
  }
}
