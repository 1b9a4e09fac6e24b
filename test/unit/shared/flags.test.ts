import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { AZURE } from "../../../controller/azure/cloud.ts";
import { controllerFlags } from "../../../controller/options/flags.ts";
import { checkOptions } from "../../../controller/options/options.ts";
import { UsageError } from "../../../shared/errors.ts";
import { flag, parseDuration, parseFlags } from "../../../shared/cli/flags.ts";

const TABLE = controllerFlags(AZURE);
const parse = (line: string) => parseFlags(TABLE, line.split(" ").filter(Boolean));
const check = (line: string, cloud = AZURE) =>
  checkOptions(
    cloud,
    parseFlags(controllerFlags(cloud), `--cluster-cidr=10.244.0.0/16 ${line}`.trim().split(" ")),
  );

describe("syntax", () => {
  test.each([
    ["--cluster-name a --v=2", { "cluster-name": "a", v: 2 }],
    ["-v=5", { v: 5 }],
    ["-v 5", { v: 5 }],
    ["-v5", { v: 5 }],
    ["--leader-elect=false --dry-run --v 1", { "leader-elect": false, "dry-run": true, v: 1 }],
    ["--leader-elect=0 --dry-run=T", { "leader-elect": false, "dry-run": true }],
    ["--secure-port=1 --secure-port=2", { "secure-port": 2 }],
    ["--cloud-config=a --cloud-config=", { "cloud-config": "" }],
    ["--controllers -route,* --controllers=service", { controllers: ["-route", "*", "service"] }],
    ["--cloud_config-key=a --cloud-config-key b --cloud_config_key c", { "cloud-config-key": "c" }],
    ["-cluster-name a -dry_run -vmodule=x", { "cluster-name": "a", "dry-run": true, vmodule: "x" }],
    ["--cluster_name=007", { "cluster-name": "007" }],
    [
      "--kube-api-qps=50.0 --node-monitor-period=1m30.5s",
      { "kube-api-qps": 50, "node-monitor-period": 90_500 },
    ],
  ])("%s", (line, values) => expect(parse(line).flags).toMatchObject(values));

  test.each([
    ["--cluster-nmae=a", "Did you mean --cluster-name?"],
    ["--clusterName=a", "Did you mean --cluster-name?"],
    ["--cluster-name.x=a", "unknown flag"],
    ["--no-leader-elect", "unknown flag"],
    ["--constructor --__proto__=1", "2 problems"],
    ["--leader-elect false", "--flag=false"],
    ["--leader-elect=yes", "must be true or false"],
    ["--cluster-name", "--cluster-name needs a value"],
    ["--secure-port=70000", "from 0 to 65535"],
    ["--v=x --v=1", '--v is "x"'],
    ["--node-monitor-period=5", "with a unit"],
    ["--node-monitor-period=0s", "above zero"],
    ["--leader-elect-resource-lock=endpoints", "must be leases"],
    ["--bind-address=localhost", "an IP address"],
    ["-- --v=1", "unexpected argument"],
  ])("%s is refused", (line, message) => expect(() => parse(line)).toThrow(message));

  test.each([["-o", "json"], ["-o=json"], ["-ojson"], ["-o", "text", "--output=json"]])(
    "%s is a short flag",
    (...argv) => {
      const table = {
        output: { ...flag.choice(["text", "json"], ""), short: "o" },
        yes: flag.bool(false, ""),
      };
      expect(parseFlags(table, [...argv, "--yes", "web"], 1)).toEqual({
        flags: { output: "json", yes: true },
        given: new Set(["output", "yes"]),
        positionals: ["web"],
      });
    },
  );

  test("the value of an unknown flag is not shown", () => {
    expect(() => parse("--password hunter2")).toThrow(/^bad command line: unknown flag "--password"\n/);
  });

  test("any text is a value, in either form", () => {
    const awkward = fc.constantFrom(
      "",
      "--",
      "--dry-run",
      "-v",
      "-v5",
      '"a"',
      "'a'",
      "true",
      "1e3",
      "a=b",
      "a\nb",
      "-",
    );
    const property = fc.property(fc.oneof(awkward, fc.string()), (text) => {
      for (const argv of [[`--cluster-name=${text}`], ["--cluster-name", text]]) {
        const { flags, given } = parseFlags(TABLE, [...argv, "--v=1"]);
        expect([flags["cluster-name"], flags.v, [...given]]).toEqual([text, 1, ["cluster-name", "v"]]);
      }
    });
    return fc.assert(property, { seed: 1 });
  });

  test("any words either parse or give a usage error", () => {
    const word = fc.oneof(
      fc.constantFrom("-", "--", "--=", "-=x", "--_", "--v", "-5", "--dry-run"),
      fc.string(),
    );
    const property = fc.property(fc.array(word, { maxLength: 4 }), (argv) => {
      try {
        expect(Object.keys(TABLE)).toEqual(expect.arrayContaining([...parseFlags(TABLE, argv).given]));
      } catch (error) {
        expect(error).toBeInstanceOf(UsageError);
      }
    });
    return fc.assert(property, { seed: 1, numRuns: 100 });
  });

  test("durations add up as in Go", async () => {
    const property = fc.property(fc.nat(99), fc.nat(99), fc.nat(999), (h, m, ms) => {
      expect(parseDuration(`${h}h${m}m${ms}ms`)).toBe(h * 3_600_000 + m * 60_000 + ms);
    });
    await fc.assert(property, { seed: 1 });
    expect(["0", ".5s", "1000µs", "-1s"].map(parseDuration)).toEqual([0, 500, 1, -1000]);
    expect(["", "1", "s", "1d", "1s ", "1h 2m", "9999999h"].map(parseDuration)).toEqual(
      Array(7).fill(undefined),
    );
  });
});

describe("options", () => {
  test("every flag that the Go chart can pass is accepted", () => {
    const { options, problems, warnings } = check(
      [
        "--allocate-node-cidrs=true --cloud-config=/etc/kubernetes/azure.json --cloud-provider=azure",
        "--cluster-name=k8s --configure-cloud-routes=true --controllers=*,-cloud-node --leader-elect=true",
        "--route-reconciliation-period=10s --secure-port=10268 --v=2 --bind-address=127.0.0.1 --cert-dir=/certs",
        "--cloud-config-secret-name=s --contention-profiling=true --controller-start-interval=2m",
        "--enable-dynamic-reloading=true --http2-max-streams-per-connection=47 --kube-api-burst=100",
        "--kube-api-content-type=application/vnd.kubernetes.protobuf --kube-api-qps=50.0 --kubeconfig=/k",
        "--leader-elect-lease-duration=30s --leader-elect-renew-deadline=15s --leader-elect-retry-period=5s",
        "--leader-elect-resource-lock=leases --master=192.0.2.1 --min-resync-period=100m --profiling=false",
        "--node-status-update-frequency=10m --use-service-account-credentials=false --concurrent-service-syncs=10",
      ].join(" "),
    );
    expect([problems, warnings]).toEqual([[], []]);
    expect(options.election).toMatchObject({ leaseMs: 30_000, renewDeadlineMs: 15_000, retryMs: 5000 });
  });

  test.each([
    ["", "services routes"],
    ["--allocate-node-cidrs", "services routes ipam"],
    ["--controllers=*", "services routes lifecycle"],
    ["--controllers=*,-service-lb-controller --configure-cloud-routes=false", "lifecycle"],
    ["--controllers=route,-route,-service,service", "routes"],
    ["--controllers=-route", ""],
  ])("%j runs %j", (line, running) => {
    const { loops } = check(line).options;
    expect(
      Object.keys(loops)
        .filter((name) => loops[name])
        .join(" "),
    ).toBe(running);
  });

  test("asking for cloud-node says that the agent does that", () => {
    expect(check("--controllers=*").warnings).toEqual([expect.stringContaining("azure-cloud-node-manager")]);
  });

  test("every problem is named", () => {
    expect(
      check("--controllers=servce,route --cluster-cidr=10.0.0.0/33 --leader-elect-renew-deadline=20s")
        .problems,
    ).toEqual(
      ["Did you mean service?", "10.0.0.0/33", "must be longer"].map((text) => expect.stringContaining(text)),
    );
  });

  test("a cloud without routes runs by default, and refuses them when asked", () => {
    const cloud = { ...AZURE, title: "Elsewhere", hasRoutes: false };
    expect(check("--controllers=*", cloud).problems).toEqual([]);
    expect(check("--configure-cloud-routes", cloud).problems).toEqual([
      expect.stringContaining("Elsewhere has no cloud routes"),
    ]);
  });
});
