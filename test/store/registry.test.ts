import { existsSync, rmSync } from 'node:fs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { HOLDER_GRACE_MS } from '../../router/registry/holders.js';
import { eventually } from '../support/index.js';
import { startRegistry } from './support.js';

describe('an address', () => {
  it("resolves in the caller's own tenant first, whatever its spelling was", async () => {
    const { registry, endpoint } = await startRegistry();
    const [source, own] = [await endpoint('a', '10.0.0.1', 'fd00::1'), await endpoint('a', 'FD00:0::2')];
    await endpoint('b', 'fd00::2');
    await registry.tenants.put('a', { peers: ['b'] });
    await registry.tenants.put('b', { peers: ['a'] });
    expect(await registry.resolve(source, 'fd00::2')).toMatchObject({ endpointId: own.id, sourceIp: 'fd00::1' });
    expect(await registry.resolve(source, '127.0.0.9')).toMatchObject({ endpointId: source.id });
  });

  it('resolves in a peer only if that is mutual, and the refusal does not name the other tenant', async () => {
    const { registry, endpoint } = await startRegistry();
    const [source, target] = [await endpoint('a', '10.0.0.1'), await endpoint('secret', '10.0.0.2')];
    await registry.tenants.put('a', { peers: ['secret'] });
    const refusal = { reason: 'unknown_address', message: expect.not.stringContaining('secret') };
    await expect(registry.resolve(source, '10.0.0.2')).rejects.toMatchObject(refusal);
    await registry.tenants.put('secret', { peers: ['a'] });
    expect((await registry.resolve(source, '10.0.0.2')).local).toBe(target);
  });

  it('is refused if two peers have it, or if the source does not resolve back', async () => {
    const { registry, endpoint } = await startRegistry();
    const source = await endpoint('a', '10.0.0.1');
    await endpoint('b', '10.0.0.2', '10.0.0.3');
    await endpoint('c', '10.0.0.2');
    await registry.tenants.put('a', { peers: ['b', 'c'] });
    for (const peer of ['b', 'c']) await registry.tenants.put(peer, { peers: ['a'] });
    await expect(registry.resolve(source, '10.0.0.2')).rejects.toMatchObject({ reason: 'ambiguous_address' });
    expect(await registry.resolve(source, '10.0.0.3')).toMatchObject({ tenant: 'b' });
    await endpoint('b', '10.0.0.1');
    await expect(registry.resolve(source, '10.0.0.3')).rejects.toMatchObject({ reason: 'no_return_path' });
    await expect(registry.resolve(await endpoint('a'), '10.0.0.1')).rejects.toMatchObject({ reason: 'no_return_path' });
  });

  it('must lie in the cidrs, and stops resolving if a write straight to the store narrows them', async () => {
    const { registry, store, endpoint } = await startRegistry();
    await registry.tenants.put('a', { cidrs: ['10.0.0.0/16'] });
    const source = await endpoint('a', '10.0.0.1');
    await endpoint('a', '10.0.1.1', '127.0.0.1');
    await expect(endpoint('a', '10.1.0.1')).rejects.toThrow(/10.1.0.1 is outside the cidrs/);
    await expect(registry.tenants.put('a', { cidrs: ['10.0.0.0/24'] })).rejects.toThrow(/has 10.0.1.1, outside/);
    await store.putTenant('a', { cidrs: ['10.0.0.0/24'] });
    await expect(registry.resolve(source, '10.0.1.1')).rejects.toMatchObject({ reason: 'unknown_address' });
  });
});

describe('a tenant', () => {
  it('takes the valid part of an invalid edit, and the strictest value for the rest', async () => {
    const { registry, store } = await startRegistry();
    await registry.tenants.put('a', { peers: ['b'], qos: { rateLimit: '8Gbps' } });
    await registry.tenants.put('b', { peers: ['a'] });
    await store.putTenant('a', { peers: [], qos: { rateLimit: '10G' } });
    expect([registry.mayTalk('a', 'b'), registry.tenant('a')?.settings.qos.bytesPerSecond]).toEqual([false, 1000]);
    expect(registry.tenants.faults().get('a')).toMatch(/ambiguous/);
  });

  it('takes its endpoints and attachments along when it goes', async () => {
    const { registry, store, served, attach, directory } = await startRegistry();
    const attachment = await attach('a', ['10.0.0.1']);
    await registry.putEndpoint('named', { tenant: 'a' });
    await registry.deleteTenant('a');
    expect([served.size, [...store.addresses()], existsSync(attachment.directory)]).toEqual([0, [], false]);
    await registry.tenants.put('a', {});
    expect((await startRegistry(directory)).registry.endpoints()).toEqual([]);
  });
});

describe('an endpoint', () => {
  it('is shared by attachments with the same key, and goes with the last', async () => {
    const { registry, attach } = await startRegistry();
    const [first, second] = await Promise.all([1, 2].map(() => attach('a', ['10.0.0.1'], { shareKey: 'net:1' })));
    expect(second.endpoint).toBe(first.endpoint);
    await expect(attach('a', ['10.0.0.1'], { shareKey: 'net:2' })).rejects.toMatchObject({ code: 'address-in-use' });
    const mapped = { shareKey: 'net:1', endpoint: { tenant: 'a', addresses: ['10.0.0.1'], memory: 'mapped' } };
    await expect(attach('a', [], mapped)).rejects.toThrow(/whose memory is staged, not mapped/);
    await registry.deleteAttachment(first.id);
    expect(registry.endpoints()).toHaveLength(1);
    await registry.deleteAttachment(second.id);
    expect(registry.isIdle).toBe(true);
    expect((await attach('a', ['10.0.0.1'])).endpoint?.id).not.toBe(first.endpoint?.id);
  });

  it('gets a new id when its device is replaced, and stays as it was if that fails', async () => {
    const { registry, store, endpoint } = await startRegistry();
    await endpoint('a', '10.0.0.9');
    const first = await registry.putEndpoint('db', { tenant: 'a', addresses: ['10.0.0.1'] });
    const taken = registry.putEndpoint('db', { tenant: 'a', addresses: ['10.0.0.9'] });
    await expect(taken).rejects.toMatchObject({ code: 'address-in-use' });
    expect(store.address('a', '10.0.0.1')?.endpointId).toBe(first.id);
    const second = await registry.putEndpoint('db', { tenant: 'a', addresses: ['10.0.0.1', '10.0.0.2'] });
    expect(second.id).not.toBe(first.id);
    expect(store.address('a', '10.0.0.1')?.endpointId).toBe(second.id);
    await registry.createAttachment({ endpointId: 'db' });
    await expect(registry.putEndpoint('db', { tenant: 'a' })).rejects.toThrow(/is attached/);
  });
});

describe('an attachment', () => {
  it('is bound once, and a refused binding leaves no endpoint behind', async () => {
    const { registry } = await startRegistry();
    const { id } = await registry.createAttachment({});
    const binding = (ip: string) => ({
      endpoint: { tenant: 'a', addresses: [ip] },
      shareKey: 'pod',
      createTenant: true,
    });
    await registry.bindAttachment(id, binding('10.0.0.1'));
    await registry.bindAttachment(id, binding('10.0.0.1'));
    await expect(registry.bindAttachment(id, binding('10.0.0.2'))).rejects.toThrow(/already bound/);
    expect(registry.endpoints().map(({ addresses }) => addresses)).toEqual([['10.0.0.1']]);
  });

  it('comes back after a restart, but not after a reboot, unlike a named endpoint', async () => {
    const { registry, attach, directory, runDir } = await startRegistry();
    const attachments = [await attach('a', ['10.0.0.1']), await registry.createAttachment({})];
    await registry.putEndpoint('db', { tenant: 'a' });
    const restarted = await startRegistry(directory);
    expect(attachments.map(({ id }) => restarted.registry.attachment(id))).toEqual(attachments);
    expect(restarted.store.address('a', '10.0.0.1')?.endpointId).toBe(attachments[0].endpoint?.id);
    rmSync(runDir, { recursive: true });
    expect((await startRegistry(directory)).registry.endpoints()).toMatchObject([{ name: 'db' }]);
  });

  it('is freed if its holder never comes, or goes', async () => {
    const { registry, attach, served } = await startRegistry();
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    onTestFinished(() => void vi.useRealTimers());
    await attach('a', ['10.0.0.1'], { held: true });
    const { id } = await attach('a', ['10.0.0.2'], { held: true });
    const letGo = registry.holdAttachment(id);
    vi.advanceTimersByTime(HOLDER_GRACE_MS);
    vi.useRealTimers();
    expect([...served]).toEqual([id]);
    letGo();
    await eventually(() => registry.isIdle);
  });
});
