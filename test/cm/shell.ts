import { createInterface } from 'node:readline';
import { expect } from 'vitest';
import { built, eventually, type Program, type Site } from '../support/index.js';

const EVENT_WAIT_MS = 60_000;
let lastPort = 7000;

export const freshPort = () => ++lastPort;

export const OPTION = { tos: 0, reuseAddress: 1, familyOnly: 2, ackTimeout: 3 };
export const QP_STATE = { rtr: 2, rts: 3, error: 6 };

/** A process that makes rdma_cm calls on request: see cm-shell.c. Its ids are numbered slots. */
export class Shell {
  readonly program: Program;
  private readonly lines: AsyncIterator<string>;
  private lastSlot = 0;

  constructor(readonly site: Site) {
    this.program = site.start([built('cm-shell')]);
    this.lines = createInterface(this.program.child.stdout as NodeJS.ReadableStream)[Symbol.asyncIterator]();
  }

  /** Resolves once its endpoint exists. */
  static async start(site: Site) {
    const shell = new Shell(site);
    await shell.call('readable');
    return shell;
  }

  /** The answer's `error` is an errno's name, or empty. */
  async attempt(command: string, slot = 0, text = '', first = 0, second = 0) {
    this.program.write(`${command} ${slot} ${text} ${first} ${second}\n`);
    const { done, value } = await this.lines.next();
    if (done) throw this.program.failure(`ended during ${command}`);
    return JSON.parse(value);
  }

  async call(...parts: Parameters<Shell['attempt']>) {
    const answer = await this.attempt(...parts);
    if (answer.error) throw this.program.failure(`${parts.join(' ')} failed with ${answer.error}`);
    return answer;
  }

  /** The next event, which must be `name`. TIMEWAIT_EXIT comes by the clock, so it is skipped unless asked for. */
  async event(name: string, expected: object = {}, channel = 0) {
    for (;;) {
      const event = await this.call('event', 0, '', channel, EVENT_WAIT_MS);
      if (event.event === 'TIMEWAIT_EXIT' && name !== 'TIMEWAIT_EXIT') continue;
      expect(event).toMatchObject({ event: name, ...expected });
      return event;
    }
  }

  async create(space = 'tcp') {
    const slot = ++this.lastSlot;
    await this.call('create', slot, space);
    return slot;
  }

  async listen(port: number, { ip = '::', backlog = 0, space = 'tcp' } = {}) {
    const slot = await this.create(space);
    await this.call('bind', slot, ip, port);
    await this.call('listen', slot, '', backlog);
    return slot;
  }

  /** An id that is ready to connect. */
  async route(ip: string, port: number, space = 'tcp') {
    const slot = await this.create(space);
    await this.call('resolve', slot, ip, port, 3000);
    await this.event('ADDR_RESOLVED', { slot });
    await this.call('route', slot);
    await this.event('ROUTE_RESOLVED', { slot });
    return slot;
  }

  /** An id with a QP, whose request is on its way. */
  async dial(ip: string, port: number, data = '', space = 'tcp') {
    const slot = await this.route(ip, port, space);
    await this.call('qp', slot);
    await this.call('connect', slot, data, 1);
    return slot;
  }

  /** Accepts the next request, with a QP. */
  async answer(data = '') {
    const { slot } = await this.event('CONNECT_REQUEST');
    await this.call('qp', slot);
    await this.call('accept', slot, data, 1);
    return slot;
  }

  async destroy(...slots: number[]) {
    for (const slot of slots) await this.call('destroy', slot);
  }
}

/** Establishes a connection to a listener that exists, and gives the slots of its two ends. */
export async function connect(server: Shell, client: Shell, ip: string, port: number) {
  const active = await client.dial(ip, port);
  const passive = await server.answer();
  await client.event('ESTABLISHED', { slot: active });
  await server.event('ESTABLISHED', { slot: passive });
  return { active, passive };
}

export async function usedBy(site: Site) {
  return (await site.router.api('GET', `/v1/tenants/${site.options.tenant ?? 'default'}/usage`)).used;
}

export function idsHeld(site: Site, count: number) {
  return eventually(async () => expect((await usedBy(site)).cmIds).toBe(count));
}
