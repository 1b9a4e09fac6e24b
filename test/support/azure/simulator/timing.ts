// How long real Azure's operations took, and the Retry-After that it sent, in recordings of small resources.

type Timing = {
  /** Ranges of seconds, each with the number of samples that fell in it. */
  seconds: [least: number, most: number, samples: number][];
  /** With the first reply and then each poll. The last one repeats, and 0 is none. */
  retryAfter: number[];
};

const AT_ONCE: Timing = { seconds: [[0, 0, 1]], retryAfter: [0] };
const TEN_SECONDS: Timing = { seconds: [[1, 10, 1]], retryAfter: [10] };

// prettier-ignore
export const TIMINGS: Record<string, Timing> = {
  "put publicipaddresses": { seconds: [[0.5, 2, 41], [2, 10, 4]], retryAfter: [1, 2] },
  "delete publicipaddresses": { seconds: [[102, 102, 1]], retryAfter: [10] },
  "put networksecuritygroups": { seconds: [[3, 5, 7], [5, 15, 1]], retryAfter: [3, 10] },
  "put routetables": { seconds: [[1, 12, 3]], retryAfter: [10] },
  "put loadbalancers": { seconds: [[0, 0, 42], [30, 74, 7]], retryAfter: [10] },
  "delete loadbalancers": { seconds: [[1, 11, 7], [11, 63, 1]], retryAfter: [10] },
  "put networkinterfaces": { seconds: [[30, 93, 15]], retryAfter: [10] },
  "put privatelinkservices": TEN_SECONDS,
  "put virtualmachinescalesets": { seconds: [[1, 274, 16]], retryAfter: [10, 37, 0] },
  "put virtualmachinescalesets/virtualmachines": { seconds: [[7, 10, 2]], retryAfter: [0] },
};

/** A pool is taken to be as slow as its load balancer, and what was never timed as a Private Link service. */
function timingOf({ method, type }): Timing {
  if (method === "POST") return AT_ONCE;
  const name = `${method} ${type}`.toLowerCase();
  return TIMINGS[name] ?? TIMINGS[name.split("/")[0]] ?? TEN_SECONDS;
}

/** Settings for the simulator. `random` gives numbers from 0 up to 1. */
export function recordedTiming(random: () => number) {
  return {
    latencyMs(call): number {
      const { seconds } = timingOf(call);
      let sample = random() * seconds.reduce((sum, [, , samples]) => sum + samples, 0);
      const [least, most] = seconds.find(([, , samples]) => (sample -= samples) < 0);
      return Math.round((least + random() * (most - least)) * 1000);
    },
    retryAfterSeconds(call, polls: number, latencyMs: number): number {
      const { retryAfter } = timingOf(call);
      return latencyMs === 0 ? 0 : (retryAfter[polls] ?? retryAfter.at(-1));
    },
  };
}
