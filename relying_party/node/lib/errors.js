/** A refused ceremony. The message is fit to show to the user, as text. */
export class PqskError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {number} [status]
   */
  constructor(code, message, status = 400) {
    super(message);
    this.name = "PqskError";
    /** A name that will never change, such as `wrong_origin`. */
    this.code = code;
    /** The HTTP status that fits. */
    this.status = status;
  }
}

/**
 * The key was out of step, or left out its PIN, and one more touch may do. Nothing has changed, and it
 * is no cause for alarm. Run `options` and `state` as a new ceremony, whose own failure is final.
 */
export class RetryError extends PqskError {
  /** @param {import("./index.js").Ceremony} ceremony */
  constructor({ options, state }) {
    super("retry", "Touch your key once more to finish signing in.", 409);
    this.name = "RetryError";
    this.options = options;
    this.state = state;
  }
}
