import { built, ROOT, type Router } from '../support/index.js';

export const CROWD_ENDPOINTS = 1000;
export const CROWD_QPS = 20_000;

/** Starts `crowd` on an endpoint of its own, without a `verbway run` process for each. */
export async function startCrowd(router: Router, index: number, pairs: number) {
  const endpoint = { tenant: `crowd-${index % 256}`, addresses: [`10.90.${index >> 8}.${index & 255}`] };
  const { socket } = await router.api('POST', '/v1/attachments', { endpoint, createTenant: true });
  const env = { VERBWAY_SOCKET: socket, LD_LIBRARY_PATH: `${ROOT}/build/lib` };
  const crowd = router.scope.start([built('crowd'), String(pairs)], { env });
  await crowd.printed(/ready/);
  return crowd;
}

export async function fillWithCrowds(router: Router) {
  for (let index = 0; index < CROWD_ENDPOINTS; index++)
    await startCrowd(router, index, CROWD_QPS / CROWD_ENDPOINTS / 2);
}
