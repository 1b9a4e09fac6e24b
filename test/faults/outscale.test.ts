import { test } from "vitest";
import { useWorlds } from "../support/outscale/world.ts";
import { surviveOutage } from "./drivers/api-server.ts";
import { killAtEveryWrite } from "./drivers/kills.ts";
import { pauseLeader } from "./drivers/replicas.ts";
import { outscaleSubject } from "./outscale-subject.ts";

const newWorld = useWorlds();
const newSubject = async () => outscaleSubject(await newWorld());
const LONG = { timeout: 900_000 };

test(
  "a controller that is killed before and after every write of a Service's life leaks nothing",
  LONG,
  async () => {
    await killAtEveryWrite(await newSubject());
  },
);

test("changes made while the API server cannot be reached are carried out", LONG, async () => {
  await surviveOutage(await newSubject(), "a connection reset");
});

test("a standby finishes the work of a leader that is paused past its Lease", LONG, async () => {
  await pauseLeader(await newSubject());
});
