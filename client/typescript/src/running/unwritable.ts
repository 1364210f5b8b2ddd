/** A result that has no JSON form. The message is the package's own, so the model may read it. */
export class UnwritableError extends Error {
  override name = "UnwritableError";
}
