import { beforeAll, expect, onTestFinished } from 'vitest';
import { eventually, Router, type RouterOptions } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { attach, attachMapped, type Place, RawDevice, usageOf } from './raw-device.js';

let lastTenant = 0;

/** One router for the enclosing suite. Each test uses tenants of its own, so their order does not matter. */
export function routerFixture(options?: RouterOptions) {
  const scope = suiteScope();
  const fixture = {
    router: undefined as unknown as Router,

    async tenant(spec: object = {}) {
      const name = `t${++lastTenant}`;
      await fixture.router.api('PUT', `/v1/tenants/${name}`, spec);
      return name;
    },

    async place(tenant?: string, ip = '10.0.0.1') {
      return attach(fixture.router, tenant ?? (await fixture.tenant()), ip);
    },

    /** Closed when the test ends. */
    async open(place?: Place) {
      return closing(await RawDevice.open(place ?? (await fixture.place())));
    },

    async openMapped(tenant?: string, ip = '10.0.0.1') {
      return fixture.open(await attachMapped(fixture.router, tenant ?? (await fixture.tenant()), ip));
    },

    /** Two endpoints of one tenant. */
    async openTwo() {
      const tenant = await fixture.tenant();
      return Promise.all(['10.0.0.1', '10.0.0.2'].map(async (ip) => fixture.open(await fixture.place(tenant, ip))));
    },

    holds(tenant: string, amounts: object) {
      return eventually(async () => expect(await usageOf(fixture.router, tenant)).toEqual(amounts));
    },
  };
  beforeAll(async () => {
    fixture.router = await Router.start(scope, options);
  });
  return fixture;
}

export function closing<T extends { close(): void }>(resource: T) {
  onTestFinished(() => resource.close());
  return resource;
}

export async function expectRefusal(call: Promise<unknown>, errno: string, explanation: RegExp = /^/) {
  await expect(call).rejects.toMatchObject({ errno, explanation: expect.stringMatching(explanation) });
}
