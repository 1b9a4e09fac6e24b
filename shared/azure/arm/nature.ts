// Whether an error of Resource Manager calls for a pause, another try, or another request.

/** "throttled": wait out a limit. "passing": try again, and blame nobody. "refused": the request is at fault. */
export type Nature = "throttled" | "passing" | "refused";

/** Microsoft.Network gives RetryableError for a limit and for a locked resource alike. Only the detail differs. */
const THROTTLED_CODE = /throttl|TooMany(Requests|Calls)|TooHighReadDataSize/i;

const PASSING_CODE =
  /^(RetryableError|AnotherOperationInProgress$|ReferencedResourceNotProvisioned$|Cancell?ed|OperationPreempted$|Gateway(Error|Timeout)$|Internal\w*Error$|Service(Unavailable|Busy)$|Server(Timeout|Busy)$)/;

export function natureOf(status: number, codes: readonly string[], message: string): Nature {
  const has = (pattern: RegExp) => codes.some((code) => pattern.test(code));
  // Status 0 is a failed operation, which can have met a limit too.
  const limitable = status === 429 || status === 0;
  if (limitable && (has(THROTTLED_CODE) || /throttling limit/i.test(message))) return "throttled";
  // One code covers a neighbour that is busy and one that stays broken until someone repairs it.
  if (has(/^ReferencedResourceNotProvisioned$/) && /is in Failed state/i.test(message)) return "refused";
  if (has(PASSING_CODE) || (has(/^Conflict/) && /concurrent/i.test(message))) return "passing";
  if (status === 429) return "throttled";
  return status === 408 || status === 412 || status >= 500 ? "passing" : "refused";
}
