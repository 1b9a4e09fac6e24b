// Ctrl-C, for a command whose clean-up takes minutes. Any other is ended ten seconds after the first.

export interface Interruptions {
  /** Stop, and remove what was made. */
  readonly first: AbortSignal;
  /** Report what is left, and go. */
  readonly second: AbortSignal;
}

/** Takes SIGINT and SIGTERM from the program's own handler, whose signal still counts as the first. */
export function takeOverInterruptions(program: AbortSignal): Interruptions {
  const [first, second] = [new AbortController(), new AbortController()];
  const onSignal = (): void => {
    if (second.signal.aborted) process.exit(1);
    (first.signal.aborted ? second : first).abort();
  };
  for (const name of ["SIGINT", "SIGTERM"] as const) {
    // Ours goes on first: with no listener at all, a signal would end the process.
    const others = process.listeners(name);
    process.on(name, onSignal);
    for (const listener of others) process.off(name, listener);
  }
  return { first: AbortSignal.any([program, first.signal]), second: second.signal };
}
