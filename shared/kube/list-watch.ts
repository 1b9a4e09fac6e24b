// The API server's list and watch protocols, as streams of objects.
import { text } from "node:stream/consumers";
import type { V1Status } from "@kubernetes/client-node";
import { parseQuietly } from "../json.ts";
import { systemClock, type Clock } from "../time.ts";
import { KubeError, type KubeClient } from "./client.ts";

/** Small pages keep the peak low: one page of Nodes is about a megabyte. */
const PAGE_SIZE = 100;
const PAGE_IDLE_MS = 30_000;
/** Far above the largest object that etcd stores. */
const MAX_LINE_BYTES = 32 * 1024 * 1024;

export interface KubeObject {
  readonly metadata?: {
    readonly name?: string;
    readonly namespace?: string;
    readonly uid?: string;
    readonly resourceVersion?: string;
  };
}

export interface Collection {
  readonly kube: KubeClient;
  /** Such as "/api/v1/nodes". */
  readonly path: string;
  /** Such as `{ fieldSelector: "metadata.name=a" }`. */
  readonly query?: Readonly<Record<string, string>>;
  readonly clock?: Clock;
}

export interface WatchEvent<Raw> {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly object: Raw;
}

interface Page {
  readonly metadata?: { readonly resourceVersion?: string; readonly continue?: string };
  readonly items?: readonly KubeObject[] | null;
}

/** Visits every object of one consistent list, page by page, and returns the list's resource version. */
export async function listEach(
  { kube, path, query }: Collection,
  visit: (object: KubeObject) => void,
  signal: AbortSignal,
): Promise<string> {
  const parameters = new URLSearchParams({ ...query, limit: String(PAGE_SIZE) });
  for (;;) {
    const body = await kube.stream(`${path}?${parameters.toString()}`, PAGE_IDLE_MS, signal);
    const page = parseQuietly(await text(body)) as Page | null | undefined;
    if (!page?.metadata?.resourceVersion || !(page.items === null || Array.isArray(page.items))) {
      throw new Error("the API server's reply is not a list");
    }
    (page.items as KubeObject[] | null)?.forEach((item) => visit(item));
    if (!page.metadata.continue) return page.metadata.resourceVersion;
    parameters.set("continue", page.metadata.continue);
  }
}

/**
 * Visits the changes after `resourceVersion` until the server ends the watch. It is asked to do so before
 * `silenceMs` is over, so a longer silence means a dead connection even when nothing changes.
 */
export async function watchEach<Raw extends KubeObject>(
  { kube, path, query, clock = systemClock }: Collection,
  watch: { resourceVersion: string; silenceMs: number; opened(): void; visit(event: WatchEvent<Raw>): void },
  signal: AbortSignal,
): Promise<void> {
  const parameters = new URLSearchParams({
    ...query,
    watch: "true",
    allowWatchBookmarks: "true",
    resourceVersion: watch.resourceVersion,
    timeoutSeconds: String(Math.max(1, Math.floor((watch.silenceMs / 1000) * (0.65 + clock.random() / 5)))),
  });
  const body = await kube.stream(`${path}?${parameters.toString()}`, watch.silenceMs, signal);
  watch.opened();
  let partial: Buffer[] = [];
  let partialBytes = 0;
  for await (let chunk of body as AsyncIterable<Buffer>) {
    for (let end; (end = chunk.indexOf("\n")) >= 0; chunk = chunk.subarray(end + 1)) {
      const last = chunk.subarray(0, end);
      const line = (partial.length > 0 ? Buffer.concat([...partial, last]) : last).toString();
      partial = [];
      partialBytes = 0;
      if (line.trim()) watch.visit(parseEvent(line));
    }
    if (chunk.length > 0) partial.push(chunk);
    if ((partialBytes += chunk.length) > MAX_LINE_BYTES) throw new Error("a watch event has no end");
  }
  if (partialBytes > 0) throw new Error("the watch ended in the middle of an event");
}

function parseEvent<Raw extends KubeObject>(line: string): WatchEvent<Raw> {
  const { type = "", object } = (parseQuietly(line) ?? {}) as {
    type?: string;
    object?: KubeObject & Pick<V1Status, "code" | "message">;
  };
  if (type === "ERROR") throw new KubeError(object?.code ?? 500, object?.message ?? "the watch failed");
  if (!["ADDED", "MODIFIED", "DELETED", "BOOKMARK"].includes(type) || !object?.metadata?.resourceVersion) {
    throw new Error("the API server sent something that is not a watch event");
  }
  return { type, object } as WatchEvent<Raw>;
}
