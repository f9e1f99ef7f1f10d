import { constants } from 'node:os';

export type Errno = keyof typeof constants.errno;

/** A command's failure, as the program will see it: an errno, and a line with the cause and the cure. */
export class Refusal extends Error {
  /** Programs probe for this failure and expect it, so their standard error is left alone. */
  readonly quiet: boolean;

  /** `reason` becomes a metric label, so it is a fixed word and never holds a client's text. */
  constructor(
    readonly errno: Errno,
    readonly reason: string,
    message: string,
    options: { quiet?: boolean } = {},
  ) {
    super(message);
    this.quiet = options.quiet ?? false;
  }

  get errnoValue(): number {
    return constants.errno[this.errno];
  }
}
