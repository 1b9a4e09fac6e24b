import { Agent, request as httpsRequest } from "node:https";
import { text } from "node:stream/consumers";

export type Api = ReturnType<typeof connectApi>;

/** A JSON client that takes API paths. A refusal throws an Error with `status`. */
export function connectApi(url: string, ca: string, token: string) {
  const agent = new Agent({ ca, keepAlive: true, maxSockets: 64 });

  function open(method, path, body?, type = "application/json", signal?) {
    const payload = body === undefined ? "" : JSON.stringify(body);
    const headers = {
      authorization: `Bearer ${token}`,
      "content-type": type,
      "content-length": Buffer.byteLength(payload),
    };
    return new Promise<import("node:http").IncomingMessage>((resolve, reject) => {
      httpsRequest(url + path, { method, agent, headers, signal }, resolve)
        .on("error", reject)
        .end(payload);
    }).then(async (response) => {
      const status = response.statusCode;
      if (status < 300) return response;
      throw Object.assign(new Error(`${method} ${path}: ${status} ${await text(response)}`), { status });
    });
  }

  async function request(method: string, path: string, body?: unknown, type?: string) {
    const response = await open(method, path, body, type);
    const reply = await text(response);
    return response.headers["content-type"]?.includes("json") ? JSON.parse(reply) : reply;
  }

  const unlessMissing = (error) => (error.status === 404 ? undefined : Promise.reject(error));

  return {
    request,
    get: (path: string) => request("GET", path),
    /** Undefined for an object that does not exist. */
    find: (path: string) => request("GET", path).catch(unlessMissing),
    list: async (path: string) => (await request("GET", path)).items,
    post: (path: string, body: unknown) => request("POST", path, body),
    put: (path: string, body: unknown) => request("PUT", path, body),
    /** A JSON merge patch: lists are replaced, and null removes a key. */
    patch: (path: string, body: unknown) => request("PATCH", path, body, "application/merge-patch+json"),
    /** Creates or updates the object at `path`. */
    apply: (path: string, body: unknown) =>
      request("PATCH", `${path}?fieldManager=test&force=true`, body, "application/apply-patch+yaml"),
    /** Deleting what is already gone succeeds. */
    delete: (path: string, options?: unknown) => request("DELETE", path, options).catch(unlessMissing),

    /** Reports the present objects as ADDED and then every change, until the returned function is called. */
    async watch(path: string, listener: (type: string, object) => void) {
      const stop = new AbortController();
      let version = "0";
      async function follow() {
        const query = `${path.includes("?") ? "&" : "?"}watch=true&resourceVersion=${version}`;
        const response = await open("GET", path + query, undefined, undefined, stop.signal);
        let partial = "";
        let expired = false;
        response.setEncoding("utf8").on("error", () => undefined);
        response.on("data", (chunk) => {
          const lines = (partial + chunk).split("\n");
          partial = lines.pop();
          for (const { type, object } of lines.map((line) => JSON.parse(line))) {
            if (type === "ERROR") expired = true;
            else version = object.metadata.resourceVersion;
            listener(type, object);
          }
        });
        // The API server ends a watch that falls behind, as this one can during a burst.
        response.on("end", () => expired || follow().catch(() => undefined));
      }
      await follow();
      return () => stop.abort();
    },

    /** Drops open connections. The client stays usable. */
    disconnect: () => agent.destroy(),
  };
}
