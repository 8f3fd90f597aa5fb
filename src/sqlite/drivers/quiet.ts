let quiet = false;

/** Runs statements of our own, which are no business of the program's logger or authorizer. */
export function quietly<T>(work: () => T): T {
  quiet = true;
  try {
    return work();
  } finally {
    quiet = false;
  }
}

export function isQuiet(): boolean {
  return quiet;
}
