// The client, the informer and the Event recorder against a real API server.
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { findAccess } from "../../../shared/kube/access.ts";
import { connectKube, createKubeClient, transportFor } from "../../../shared/kube/connect.ts";
import { EventRecorder } from "../../../shared/kube/events.ts";
import { Informer } from "../../../shared/kube/informer.ts";
import { createLogger } from "../../../shared/log.ts";
import { systemClock } from "../../../shared/time.ts";
import {
  makeCertificate,
  rule,
  startCluster,
  startProxy,
  tempDir,
  tempFile,
  until,
  type Cluster,
} from "../../support/harness/index.ts";

const NEVER = new AbortController().signal;
const SECRETS = "/api/v1/namespaces/default/secrets";
const EVENTS = "/api/v1/namespaces/default/events";

let cluster: Cluster;
beforeAll(async () => void (cluster = await startCluster({ audit: true })));
afterAll(() => cluster?.stop());

const open = (kubeconfig = cluster.kubeconfig, options = {}) =>
  connectKube({ kubeconfig, qps: -1, burst: 0, userAgent: "test", ...options });

async function whoAmI(kube): Promise<string> {
  const review = await kube.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, NEVER);
  return review.status.userInfo.username.split(":").at(-1);
}

function duringTest() {
  const stop = new AbortController();
  const lines: string[] = [];
  onTestFinished(() => stop.abort());
  return {
    signal: stop.signal,
    lines,
    log: createLogger({ format: "text", verbosity: 0 }, (line) => lines.push(line)),
  };
}

async function relay() {
  const proxy = await startProxy(cluster.url);
  onTestFinished(proxy.stop);
  return proxy;
}

/** A token that stops working when `revoke` is called. */
async function revocableToken(account: string) {
  const { metadata } = await cluster.post("/api/v1/namespaces/kube-system/secrets", {
    metadata: { generateName: "anchor-" },
  });
  const token = await cluster.token(account, { apiVersion: "v1", kind: "Secret", name: metadata.name });
  return { token, revoke: () => cluster.delete(`/api/v1/namespaces/kube-system/secrets/${metadata.name}`) };
}

describe("the client", () => {
  test("signs in with a client certificate, inline or from files beside a YAML kubeconfig", async () => {
    const { cert, key } = makeCertificate({ subject: "/CN=alice", issuer: cluster.tls });
    const base64 = (text: string) => Buffer.from(text).toString("base64");
    const inline = cluster.writeKubeconfig({
      "client-certificate-data": base64(cert),
      "client-key-data": base64(key),
    });
    expect(await whoAmI(await open(inline))).toBe("alice");

    const dir = tempDir();
    for (const [name, pem] of Object.entries({ ca: cluster.tls.cert, cert, key })) tempFile(name, pem, dir);
    const yaml = `# saved on Windows
current-context: c
contexts: [{ name: c, context: { cluster: k, user: u } }]
clusters:
- name: k
  cluster: { server: "${cluster.url}/", certificate-authority: ca }
users:
- name: u
  user:
    client-certificate: ./cert
    client-key: key
`;
    const file = tempFile("config", Buffer.from(`\ufeff${yaml.replaceAll("\n", "\r\n")}`, "utf16le"), dir);
    expect(await whoAmI(await open(file))).toBe("alice");
  });

  test("refuses a server that its CA did not sign", async () => {
    const config = JSON.parse(readFileSync(cluster.kubeconfig, "utf8"));
    config.clusters[0].cluster["certificate-authority"] = makeCertificate().certFile;
    const error = await whoAmI(await open(tempFile("config", config))).catch((thrown) => thrown);
    expect(error.cause.code).toMatch(/CERT|VERIFY/);
  });

  test("runs an exec plugin once for many requests, and again when its token is refused", async () => {
    const dir = tempDir();
    const answer = (token: string) => tempFile("answer", { kind: "ExecCredential", status: { token } }, dir);
    const plugin = tempFile(
      "plugin",
      `#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> ${dir}/runs\ncat ${dir}/answer\n`,
      dir,
    );
    chmodSync(plugin, 0o755);
    const kubeconfig = cluster.writeKubeconfig({
      exec: { apiVersion: "client.authentication.k8s.io/v1", command: plugin },
    });
    const kube = await open(kubeconfig);
    answer("expired");
    await expect(whoAmI(kube)).rejects.toMatchObject({ status: 401 });
    answer((await cluster.user("plugged")).token);
    expect(await Promise.all([whoAmI(kube), whoAmI(kube), whoAmI(kube)])).toContain("plugged");
    const runs = readFileSync(`${dir}/runs`, "utf8");
    await whoAmI(kube);
    expect(readFileSync(`${dir}/runs`, "utf8")).toBe(runs);
    expect(runs).toContain('"kind":"ExecCredential"');

    tempFile("answer", "bare-secret", dir);
    await expect(whoAmI(await open(kubeconfig))).rejects.toThrow(/failed: it printed no ExecCredential\./);
  });

  test("gives up on a request that gets no answer, and the next one works", async () => {
    const proxy = await relay();
    const kube = await open(cluster.kubeconfig, { master: proxy.url, timeoutMs: 2000 });
    await until("an answer", () => whoAmI(kube));
    proxy.silence();
    await expect(whoAmI(kube)).rejects.toThrow(/API server at https:\/\/127/);
    proxy.restore();
    await until("an answer", () => whoAmI(kube));
  });

  test("holds requests over the rate limit back, but not those of a fork", async () => {
    const kube = await open(cluster.kubeconfig, { qps: 0.001, burst: 2 });
    await Promise.all([whoAmI(kube), whoAmI(kube)]);
    await expect(kube.get("/version", AbortSignal.timeout(500))).rejects.toMatchObject({
      name: "TimeoutError",
    });
    await whoAmI(kube.fork());
  });

  test("has at most 32 requests in flight, which do not hold up those of a fork", async () => {
    const transport = await transportFor(await findAccess({ kubeconfig: cluster.kubeconfig }), {
      userAgent: "test",
    });
    const gate = Promise.withResolvers();
    let reads = 0;
    const gated = async (request) => {
      if (request.method === "GET") {
        reads++;
        await gate.promise;
      }
      return transport(request);
    };
    const kube = createKubeClient(gated, { qps: -1, burst: 0 });
    const replies = Promise.all(Array.from({ length: 40 }, () => kube.get("/version", NEVER)));
    await whoAmI(kube.fork());
    expect(reads).toBe(32);
    gate.resolve();
    expect(await replies).toHaveLength(40);
  });
});

describe("the informer", () => {
  /** Watches the Secrets with this label. The projection is their "value" annotation. */
  function inform(kube, group: string, options = {}) {
    const { signal, log, lines } = duringTest();
    const query = { labelSelector: `group=${group}` };
    const project = ({ metadata }) => metadata.annotations?.value;
    const informer = new Informer({ kube, path: SECRETS, query, project, log, ...options });
    const changes = [];
    informer.onChange((next, previous) => changes.push(`${previous}>${next}`));
    void informer.run(signal);
    return { informer, changes, lines, synced: () => informer.synced(signal) };
  }
  const add = (group: string, name: string, value?: string) =>
    cluster.post(SECRETS, {
      metadata: { name: `${group}-${name}`, labels: { group }, annotations: { value } },
    });
  const holds = (informer, ...values) => expect.poll(() => informer.values().sort()).toEqual(values);

  test("announces only changes to the projection", async () => {
    await add("plain", "a", "1");
    const { informer, changes, synced } = inform(await open(), "plain");
    await synced();
    expect(informer.get("default/plain-a")).toBe("1");
    await add("plain", "unprojected");
    for (const annotations of [{ noise: "x" }, { value: "2" }, { value: null }, { value: "3" }]) {
      await cluster.patch(`${SECRETS}/plain-a`, { metadata: { annotations } });
    }
    await cluster.delete(`${SECRETS}/plain-a`);
    await expect
      .poll(() => changes)
      .toEqual(["undefined>1", "1>2", "2>undefined", "undefined>3", "3>undefined"]);
  });

  test("lists in pages, and removes nothing after a list that broke off", async () => {
    await Promise.all(Array.from({ length: 130 }, (_, at) => add("paged", `${at}`, "x")));
    const proxy = await relay();
    const kube = await open(cluster.kubeconfig, { master: proxy.url });
    let failPages = false;
    let failed = 0;
    const stream = (path, ...rest) =>
      failPages && path.includes("continue=")
        ? Promise.reject(new Error(`lost ${++failed}`))
        : kube.stream(path, ...rest);
    const { informer, synced } = inform({ ...kube, stream }, "paged");
    await synced();
    expect(informer.values()).toHaveLength(130);
    failPages = true;
    proxy.refuse();
    await cluster.delete(`${SECRETS}/paged-0`);
    await until("the watch to break", () => informer.problem);
    proxy.restore();
    await until("two broken lists", () => failed >= 2);
    expect(informer.values()).toHaveLength(130);
    failPages = false;
    await expect.poll(() => informer.values().length).toBe(129);
  });

  test.each(["silence", "refuse"])("nothing is missed after %s", async (group) => {
    await Promise.all([add(group, "deleted", "d"), add(group, "replaced", "r")]);
    const proxy = await relay();
    const { kubeconfig } = await cluster.user(group);
    const { informer, changes, lines } = inform(await open(kubeconfig, { master: proxy.url }), group, {
      silenceMs: 4000,
    });
    await until("a watch", () => cluster.audit(group).some(({ verb }) => verb === "watch"));
    proxy[group]();
    changes.length = 0;
    await Promise.all([
      cluster.delete(`${SECRETS}/${group}-deleted`),
      cluster.delete(`${SECRETS}/${group}-replaced`),
    ]);
    await Promise.all([add(group, "replaced", "r"), add(group, "new", "n")]);
    await until("a problem", () => informer.problem);
    proxy.restore();
    await holds(informer, "n", "r");
    expect(changes.filter((change) => change.includes("r"))).toEqual(["r>undefined", "undefined>r"]);
    await expect
      .poll(() => [lines.at(-1), informer.problem])
      .toEqual([expect.stringContaining("again"), undefined]);
  });

  test("renews a quiet watch without a list or a warning", async () => {
    const { lines } = inform(await open((await cluster.user("quiet")).kubeconfig), "quiet", {
      // The server is then asked to end each watch after 5 s, which leaves it 4 s to be late.
      silenceMs: 9000,
      clock: { ...systemClock, random: () => 0 },
    });
    const count = (wanted) => cluster.audit("quiet").filter(({ verb }) => verb === wanted).length;
    await until("a second watch", () => count("watch") >= 2);
    expect([count("list"), lines]).toEqual([1, []]);
  });

  test("is not synced while it is forbidden, and says so once", async () => {
    const { kubeconfig } = await cluster.user("forbidden", [rule("nodes", "get")]);
    const { informer, lines, synced } = inform(await open(kubeconfig), "forbidden");
    await until(
      "three lists",
      () => cluster.audit("forbidden").filter(({ status }) => status === 403).length >= 3,
    );
    expect(lines).toEqual([expect.stringContaining('cannot list resource "secrets"')]);
    await expect(informer.synced(AbortSignal.timeout(10))).rejects.toThrow();
    await cluster.user("forbidden");
    await synced();
  });

  test("requests and watches go on with a rotated token", async () => {
    await cluster.user("rotating");
    const [old, next] = [await revocableToken("rotating"), await revocableToken("rotating")];
    const tokenFile = tempFile("token", `${old.token}\n`);
    const kube = await open(cluster.writeKubeconfig({ tokenFile }));
    const { informer, synced } = inform(kube, "rotating", { silenceMs: 4000 });
    await synced();
    await old.revoke();
    await until("refusal of the watch", () => informer.problem?.includes("Unauthorized"));
    await expect(whoAmI(kube)).rejects.toMatchObject({ status: 401 });
    writeFileSync(tokenFile, next.token);
    expect(await whoAmI(kube)).toBe("rotating");
    await add("rotating", "a", "1");
    await holds(informer, "1");
  });

  test("a version that a restarted API server has forgotten (410) leads to a new list", async () => {
    await add("gone", "a", "1");
    const kube = await open();
    const restarted = Promise.withResolvers();
    let lists = 0;
    const stream = async (path, ...rest) => {
      if (path.includes("watch=")) await restarted.promise;
      else lists++;
      return kube.stream(path, ...rest);
    };
    const { informer, lines, synced } = inform({ ...kube, stream }, "gone");
    await synced();
    await cluster.delete(`${SECRETS}/gone-a`);
    await add("gone", "b", "2");
    await cluster.restartApiserver();
    await until("the watch cache", () => cluster.list(`${SECRETS}?resourceVersion=0`));
    restarted.resolve();
    await holds(informer, "2");
    expect(lists).toBe(2);
    expect(lines.join()).not.toContain("too old");
  });
});

describe("the Event recorder", () => {
  const subject = (name: string) => ({ kind: "Service", namespace: "default", name, uid: `uid-${name}` });
  const eventsOf = (name: string) => cluster.list(`${EVENTS}?fieldSelector=involvedObject.name=${name}`);
  const recorderFor = (kube) => {
    const during = duringTest();
    return Object.assign(new EventRecorder({ kube, component: "test", ...during }), during);
  };

  test("counts repeats, also after the Event has expired", async () => {
    const recorder = recorderFor(await open());
    const repeat = (times: number) => {
      for (let count = 0; count < times; count++) recorder.record(subject("web"), "Warning", "Stuck", "why");
      return recorder.flush();
    };
    await repeat(500);
    const [event, ...others] = await eventsOf("web");
    expect(event).toMatchObject({
      type: "Warning",
      reason: "Stuck",
      count: 500,
      source: { component: "test" },
    });
    expect(others).toEqual([]);
    await cluster.delete(`${EVENTS}/${event.metadata.name}`);
    await repeat(1);
    expect(await eventsOf("web")).toMatchObject([{ count: 501 }]);
  });

  test("limits a noisy reason without losing another, and keeps the order", async () => {
    const recorder = recorderFor(await open());
    for (let at = 0; at < 200; at++) recorder.record(subject("noisy"), "Warning", "Failed", `attempt ${at}`);
    recorder.record(subject("noisy"), "Normal", "Ensured", "x".repeat(5000));
    await recorder.flush();
    const messages = (await eventsOf("noisy")).map(({ message }) => message.slice(0, 10));
    expect(messages).toEqual([...Array.from({ length: 25 }, (_, at) => `attempt ${at}`), "xxxxxxxxxx"]);
  });

  test("delivers after an outage", async () => {
    const proxy = await relay();
    proxy.refuse();
    const recorder = recorderFor(await open(cluster.kubeconfig, { master: proxy.url }));
    recorder.record(subject("patient"), "Normal", "Ensured", "done");
    await until("a failure", () => recorder.lines.length);
    proxy.restore();
    await recorder.flush();
    expect(await eventsOf("patient")).toHaveLength(1);
  });

  test("when forbidden, says so once and stops asking", async () => {
    const recorder = recorderFor(await open((await cluster.user("mute", [rule("nodes", "get")])).kubeconfig));
    for (const name of ["a", "b", "c"]) recorder.record(subject(name), "Normal", "Ensured", "done");
    await recorder.flush();
    expect(recorder.lines).toEqual([expect.stringContaining("forbidden")]);
    await expect
      .poll(() => cluster.audit("mute").filter(({ resource }) => resource === "events"))
      .toHaveLength(1);
  });
});
