import { expect } from 'vitest';
import { eventually, qpsOf, type Router, type SitePair } from '../support/index.js';
import { Traffic } from '../traffic/index.js';

/** Runs streams.c between two processes of one tenant on one host. */
export class Streams {
  private constructor(
    readonly traffic: Traffic,
    readonly router: Router,
    readonly tenant: string,
    /** Ids. */
    readonly endpoints: { client: string; server: string },
  ) {}

  /** Resolves once they are on their direct channel. The default timeout gives up after four seconds. */
  static async start(pair: SitePair, router: Router, tenant: string, timeout = 16) {
    const traffic = await Traffic.start(pair, { program: 'streams', timeout });
    const idOf = async (address: string) =>
      (await router.api('GET', `/v1/tenants/${tenant}/addresses/${address}`)).endpointId;
    const endpoints = { client: await idOf(pair.client.address), server: await idOf(pair.server.address) };
    const streams = new Streams(traffic, router, tenant, endpoints);
    await streams.take('direct');
    return streams;
  }

  /** The types of QP that have lost a message. */
  get losses() {
    return [...new Set(this.traffic.responder.stdout.match(/(?<=lost )\w+/g))].sort();
  }

  /** Waits until the requester's three QPs are on `path`, and have carried rounds there. */
  async take(path: 'direct' | 'switch') {
    const paths = async () =>
      (await qpsOf(this.router, this.tenant))
        .filter((qp) => qp.endpoint === this.endpoints.client)
        .map((qp) => qp.path);
    const { responder, requester } = this.traffic;
    await eventually(async () =>
      expect(await paths(), responder.stderr + requester.stderr).toEqual([path, path, path]),
    );
    await this.traffic.advances(10).catch((error) => expect.fail(`${error.message}\n${responder.stderr}`));
  }

  /** Fails if anything was lost, but on QPs of the types given. */
  async finish(lossy: string[] = [], events: string[] = []) {
    const rounds = await this.traffic.finish(events);
    expect(this.losses.filter((type) => !lossy.includes(type))).toEqual([]);
    return rounds;
  }
}
