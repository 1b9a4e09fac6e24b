// One process of the product: its clock and its connections, which can be paused, cut and killed.
import { KubeError } from "../../../shared/kube/client.ts";
import { createKubeClient } from "../../../shared/kube/connect.ts";
import type { Transport } from "../../../shared/kube/transport.ts";
import { createLogger } from "../../../shared/log.ts";
import type { Clock } from "../../../shared/time.ts";
import type { World } from "./world.ts";

export type Request = {
  signal: AbortSignal;
  /** Whether it changes anything, Leases and Events apart. */
  write: boolean;
  /** The way there, and the way back. */
  latencyMs: number;
  /** Called at the last moment. If it throws, nothing is sent. */
  beforeSend?: () => void;
};

const LEADER_LEASE = /\/leases(\/cloud-controller-manager)?$/;

export class Process {
  name: string;
  clock: Clock;
  log;
  kube;
  /** Aborts to ask the process to stop, as SIGTERM does. */
  stopping = new AbortController();
  /** Resolves when it is dead. */
  ended: Promise<void>;
  alive = true;
  /** A command needs no Lease to write. */
  needsLease: boolean;
  /** How wrong its time of day is. */
  skewMs = 0;
  /** Until when the API server gets none of its requests, and it none of the watches' news. */
  cutOffUntil = 0;
  /** Asked about each write, before it leaves and after it has taken effect. True kills the process. */
  diesAt: ((side: "before" | "after") => boolean) | undefined;
  #world: World;
  #end: () => void;
  /** What waits for a pause to end. */
  #backlog: (() => void)[] | undefined;

  constructor(world: World, name: string, { needsLease = true } = {}) {
    const { time, plant } = world;
    this.#world = world;
    this.name = name;
    this.needsLease = needsLease;
    this.ended = new Promise((resolve) => (this.#end = resolve));
    this.clock = {
      now: time.now,
      date: () => new Date(time.date().getTime() + this.skewMs),
      random: world.random(name).fraction,
      after: (ms, callback) => {
        let wanted = true;
        const cancel = time.after(ms, () => this.#run(() => wanted && callback()));
        return () => void ((wanted = false), cancel());
      },
    };
    this.log = createLogger({ format: "json", verbosity: 0 }, (line) => {
      const { level, msg, service, node } = JSON.parse(line);
      const subject = service ?? node;
      if (this.alive) world.trace(`${name} logs ${level}: ${subject ? `${subject}: ` : ""}${msg}`);
    });
    const transport = plant.kube?.(this.#transport, world) ?? this.#transport;
    this.kube = createKubeClient(transport, { qps: 200, burst: 400, clock: this.clock });
  }

  kill() {
    this.alive = false;
    this.stopping.abort();
    this.#end();
  }

  pause(ms: number) {
    if (this.#backlog) return;
    const backlog = (this.#backlog = []);
    this.#world.time.after(ms, () => {
      this.#backlog = undefined;
      for (const work of backlog) this.#run(work);
    });
  }

  /** Takes a request to a server, where `answer` runs, and its outcome back. Once sent, it arrives. */
  carry<T>({ signal, write, latencyMs, beforeSend }: Request, answer: () => T | Promise<T>): Promise<T> {
    const { time } = this.#world;
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const onAbort = () => this.#run(() => reject(signal.reason));
    const reply = (settle) => (outcome) => {
      if (write && this.diesAt?.("after")) this.kill();
      time.after(latencyMs, () => {
        signal.removeEventListener("abort", onAbort);
        this.#run(() => settle(outcome));
      });
    };
    this.#run(() => {
      try {
        signal.throwIfAborted();
        beforeSend?.();
      } catch (error) {
        return reject(error);
      }
      if (write && this.diesAt?.("before")) return this.kill();
      signal.addEventListener("abort", onAbort, { once: true });
      time.after(latencyMs, () => new Promise((go) => go(answer())).then(reply(resolve), reply(reject)));
    });
    return promise;
  }

  #run(work: () => unknown) {
    if (!this.alive) return;
    if (this.#backlog) this.#backlog.push(work);
    else work();
  }

  #transport: Transport = async (request) => {
    const world = this.#world;
    const { method, path, signal } = request;
    const changes = method !== "GET" && !LEADER_LEASE.test(path);
    if (changes) world.checker.sending(this, `${method} ${path}`);
    const cutOff = () => world.time.now() < this.cutOffUntil;
    // A watch's first line can come before its reply has.
    const deliver = (send, watch) =>
      this.#run(() => (cutOff() ? watch.destroy(new Error("the connection was reset")) : send()));
    const write = changes && !/\/(leases|events)\b/.test(path);
    const latencyMs = world.random("API latency").between(1, 6);
    const body = await this.carry({ signal, write, latencyMs }, () => {
      const fault = cutOff() ? "unreachable" : world.apiFault?.(request);
      if (fault === "unreachable") throw new Error("cannot reach the API server");
      if (fault === "error") throw new KubeError(500, "etcdserver: request timed out");
      try {
        const reply = world.api.answer(request, this, deliver);
        if (fault !== "lost reply") return reply;
      } catch (error) {
        if (!(error instanceof KubeError)) world.crashed(error);
        throw error;
      }
      throw new Error("the connection was reset");
    });
    if (path.includes("watch=")) {
      const onAbort = () => this.#run(() => body.destroy(signal.reason));
      signal.addEventListener("abort", onAbort, { once: true });
      body.once("close", () => signal.removeEventListener("abort", onAbort));
    }
    return body;
  };
}
