import { distance } from "fastest-levenshtein";

/** The candidate that `word` was most likely meant to be, if any is close. Case is ignored. */
export function nearest(
  word: string,
  candidates: Iterable<string>,
  maxEdits = Math.max(2, Math.floor(word.length / 4)),
): string | undefined {
  let best: { candidate: string; edits: number } | undefined;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - word.length) > maxEdits) continue;
    const edits = distance(word.toLowerCase(), candidate.toLowerCase());
    if (edits <= maxEdits && edits < (best?.edits ?? Infinity)) best = { candidate, edits };
  }
  return best?.candidate;
}
