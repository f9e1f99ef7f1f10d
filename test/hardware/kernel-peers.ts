// What is compared with the kernel's rdma_cm and with rdma-core, on the first device. No router takes part.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, it } from 'node:test';
import { ipOfGid, isIpv6 } from '../../src/common/addresses.js';
import { KERNEL_TRANSCRIPT, replayTranscript } from '../cm/transcript.js';
import { finishPair } from '../programs/pair.js';
import { freshPort, preloading, serve } from '../rsockets/programs.js';
import { built, eventually, run, withScope } from '../support/index.js';
import { DEVICES } from './fabric.js';

const GUEST_IPV6 = ['fd99::1/64', 'dev', 'rdma0'];

function addressOfDevice(wantsIpv6: boolean) {
  const [name, port = '1'] = DEVICES[0].split(':');
  const folder = `/sys/class/infiniband/${name}/ports/${port}/gids`;
  return Array.from({ length: 16 }, (_, index) => index)
    .map((index) => ipOfGid(Buffer.from(readFileSync(`${folder}/${index}`, 'utf8').replace(/\W/g, ''), 'hex')))
    .find((ip) => isIpv6(ip) === wantsIpv6 && ip !== '::' && !ip.startsWith('fe80:'));
}

export function describeKernelPeers() {
  describe("the kernel's rdma_cm", () => {
    it(
      'gives the answers that ours is held to',
      { skip: !process.env.VERBWAY_TEST_IN_GUEST && 'needs the guest' },
      () =>
        withScope(async (scope) => {
          await run(['ip', 'addr', 'add', ...GUEST_IPV6, 'nodad']);
          scope.defer(() => run(['ip', 'addr', 'del', ...GUEST_IPV6]));
          const addresses = [addressOfDevice(false), await eventually(() => addressOfDevice(true))] as string[];
          assert.equal(await run(replayTranscript(addresses)), readFileSync(KERNEL_TRANSCRIPT, 'utf8'));
        }),
    );
  });

  describe("our rsockets against rdma-core's", () => {
    const ours = [built('rsockets-alone.so')];
    const commands = [
      'rstream -T v -T b -S 300001 -C 2 -I 1 -B 30000',
      'rstream -T v -T b -S 61 -C 500 -I 1',
      'riostream -T v -T b -S 70001 -C 1 -I 2',
    ];
    // Each end sends as much as the other, so the commands take turns at which of them listens.
    for (const [index, command] of commands.entries()) {
      it(command, () =>
        withScope(async (scope) => {
          const argv = [...command.split(' '), '-p', freshPort()];
          const server = await serve(scope, argv, index % 2 ? [] : ours);
          const client = scope.start(preloading(index % 2 ? ours : [], [...argv, '-s', `${addressOfDevice(false)}`]));
          const usesOurs = index % 2 ? client : server;
          assert.match((await finishPair({ server, client })).client, /^custom /m);
          assert.match(usesOurs.stderr, /our rsockets/);
          assert.doesNotMatch(server.output + client.output, /fail|error/i);
        }),
      );
    }
  });
}
