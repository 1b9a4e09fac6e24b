// OUTSCALE's definition and client in this process, and a simulator on loopback for them.
import { expect, onTestFinished } from "vitest";
import { prepareConnection } from "../../../controller/outscale/api/connection.ts";
import { readProfile } from "../../../controller/outscale/api/profile.ts";
import { Transport } from "../../../controller/outscale/api/transport.ts";
import { OUTSCALE, prepareOutscale } from "../../../controller/outscale/cloud.ts";
import { parseFlags } from "../../../shared/cli/flags.ts";
import { createLogger } from "../../../shared/log.ts";
import { systemClock } from "../../../shared/time.ts";
import { CLOSED_URL } from "../harness/ports.ts";
import { startOutscale } from "./simulator/index.ts";

export const FAST = ["--oapi-rate-limit=10000", "--oapi-retry-wait-min=5ms", "--oapi-retry-wait-max=20ms"];

export async function newSimulator(options = {}) {
  const cloud = await startOutscale(options);
  onTestFinished(() => {
    cloud.stop();
    expect(cloud.violations).toEqual([]);
  });
  return cloud;
}

/** Over HTTP to the endpoints in `env`, unless it is given a `connection`. */
export function newTransport(given: object, { connection = undefined, clock = systemClock, ...limits } = {}) {
  const env = { HOME: "/nonexistent", ...given };
  const log = createLogger({ format: "text", verbosity: 0 }, () => undefined);
  const { profile } = readProfile(env, "");
  const options = { env, file: "", userAgent: "test", clock, log };
  return new Transport({
    connection: connection ?? prepareConnection(profile, options)(profile.region),
    limits: { callsPerSecond: 10_000, retries: 3, waitMinMs: 1, waitMaxMs: 5, ...limits },
    beforeWrite: () => undefined,
    clock,
    log,
  });
}

export function prepare(
  env: object,
  {
    flags = [],
    mayWrite = () => true,
    dns = {},
    logs = [],
    kube = undefined,
    clock = systemClock,
    connection = undefined,
    ...options
  } = {},
) {
  const context = {
    flags: parseFlags(OUTSCALE.flags, [...FAST, ...flags]).flags,
    options: { clusterName: "kubernetes", retainAddressesMs: 0, allowIdentityChange: false, ...options },
    log: createLogger({ format: "text", verbosity: 0 }, (line) => logs.push(line)),
    clock,
    mayWrite,
    kube,
  };
  return prepareOutscale(context, {
    env: { HOME: "/nonexistent", IMDS_ENDPOINT: CLOSED_URL, ...env },
    resolve: async (name) => dns[name] ?? Promise.reject(new Error("ENOTFOUND")),
    connection,
  });
}
