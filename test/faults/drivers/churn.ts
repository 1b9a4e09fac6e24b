import { sleep } from "../../support/harness/index.ts";
import { guardAddresses } from "./addresses.ts";
import type { Random } from "./seeds.ts";
import { converge, type Subject } from "./subject.ts";

/**
 * Rounds of random changes to Services and Nodes on a misbehaving cloud that someone else edits too.
 * The cloud has to converge after each round, and to be empty of Services after the last.
 */
export async function churn(subject: Subject, random: Random, { rounds = 2, steps = 30, most = 8 } = {}) {
  const { services } = subject;
  const addresses = guardAddresses(subject);
  const live: string[] = [];
  let created = 0;

  async function create() {
    const name = `churn-${created++}`;
    const [exposure, change] = [subject.exposure(random.chance(0.3)), subject.randomChange(random, name)];
    live.push(name);
    await services.create(name, {
      ...change,
      annotations: { ...change.annotations, ...exposure.annotations },
    });
  }
  const change = (name = random.pick(live)) => services.change(name, subject.randomChange(random, name));
  const remove = () => services.delete(live.splice(random.below(live.length), 1)[0]);
  function switchExposure() {
    const name = random.pick(live);
    addresses.release(name);
    return services.change(name, subject.exposure(random.chance(0.5)));
  }
  const meddle = () => subject.meddle(random);
  const changeNodes = () => subject.changeNodes(random);
  const restart = () => subject.kill().then(() => subject.start());

  function step() {
    if (live.length < 2) return create();
    if (random.chance(0.03)) return restart();
    const grow = live.length < most ? create : remove;
    return random.pick([grow, grow, change, change, remove, switchExposure, meddle, meddle, changeNodes])();
  }

  async function round(action: () => unknown, count: number) {
    const stopFaults = subject.startFaults(random.fork());
    for (let done = 0; done < count; done++) {
      await action();
      await sleep(random.below(200));
    }
    await sleep(1000);
    stopFaults();
    await converge(subject, 60_000);
    addresses.check();
  }

  subject.start();
  for (let done = 0; done < rounds; done++) await round(step, steps);
  await subject.expectQuiet();
  await round(remove, live.length);
  await subject.expectQuiet();
}
