/** A mistake that the user can fix. Its message names the cause and the remedy, and is shown with no stack. */
export class UsageError extends Error {
  override readonly name: string = "UsageError";

  /** One error for several problems, so that the user fixes them in one round. */
  static listing(subject: string, problems: readonly string[]): UsageError {
    return new UsageError(
      problems.length === 1
        ? `${subject}: ${problems.join()}`
        : [`${subject}: ${problems.length} problems`, ...problems.map((text) => `  - ${text}`)].join("\n"),
    );
  }
}

/** An error and its causes on one line. Network errors often keep the real reason in `cause`. */
export function describeError(error: unknown): string {
  const parts: string[] = [];
  for (let at = error, depth = 0; at instanceof Error && depth < 5; depth++) {
    const text = at.message || (errorCode(at) ?? at.name);
    if (!parts.some((part) => part.includes(text))) parts.push(text);
    at = at instanceof AggregateError ? (at.errors[0] as unknown) : at.cause;
  }
  return parts.length > 0 ? parts.join(": ") : String(error);
}

export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}
