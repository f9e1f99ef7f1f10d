import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { resultRows } from '../../programs/pair.js';
import { LISTENING, STOCK_AID } from '../../programs/stock-aid.js';
import { ROOT } from '../../support/index.js';
import { inTime } from '../cluster.js';
import type { Cases } from '../installation.js';
import type { Node } from '../node.js';
import { metric, Pod, rest } from '../pods.js';

const example = (name: string) =>
  parseAllDocuments(readFileSync(join(ROOT, 'deploy/examples', name), 'utf8')).map((document) => document.toJS());

export default ((shared) => {
  it('run: perftest.yaml in each namespace of two-tenants.yaml', async () => {
    const { cluster, first, second } = shared;
    await cluster.apply(...example('two-tenants.yaml'));
    await inTime(async () => expect(await rest(second, '/v1/tenants/batch')).toHaveProperty('quota.qps', 1024));

    async function gigabitsIn(namespace: string) {
      const [service, serverManifest, clientManifest] = example('perftest.yaml');
      const placed = (manifest) => ({ ...manifest, metadata: { ...manifest.metadata, namespace } });
      const start = async (manifest, node: Node, spec = {}) => {
        manifest.spec.containers[0].env = [{ name: 'LD_PRELOAD', value: STOCK_AID }];
        Object.assign(manifest.spec, { nodeSelector: { 'kubernetes.io/hostname': node.name } }, spec);
        await inTime(() => cluster.apply(placed(manifest)));
        return new Pod(cluster, node, namespace, manifest.metadata.name).started();
      };
      await cluster.apply(placed(service));
      const server = await start(serverManifest, first);
      await inTime(async () => expect(await server.logs('server')).toContain(LISTENING));
      // The cluster has no DNS, so the client is told what the Service would answer.
      expect(serverManifest.metadata.labels).toMatchObject(service.spec.selector);
      const hostAliases = [{ ip: server.ip, hostnames: [service.metadata.name] }];
      const client = await start(clientManifest, second, { hostAliases });
      for (const pod of [client, server]) {
        await inTime(async () => expect((await pod.get()).status.phase).toBe('Succeeded'));
        expect((await pod.get()).status.containerStatuses[0].restartCount).toBe(0);
      }
      const [[bytes, messages, , gigabits]] = resultRows(await client.logs('client'));
      expect(await metric(second, 'verbway_tenant_posted_bytes_total', namespace)).toBe(bytes * messages);
      return gigabits;
    }

    expect(await gigabitsIn('serving')).toBeGreaterThan(0);
    expect(await gigabitsIn('batch')).toBeLessThan(2.2);
    await cluster.kubectl('delete', 'namespace/serving', 'namespace/batch', 'tenant/serving', 'tenant/batch');
  });
}) satisfies Cases;
