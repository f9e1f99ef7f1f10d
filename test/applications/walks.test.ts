import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { oneHost, ROOT, type Site } from '../support/index.js';
import { suiteScope } from '../support/vitest.js';
import { episodesOf, recorded, WALKS, type Walk, walkCommand } from './walks.js';

const ATOMIC_OR_READ = '(READ|CMP_SWAP|FETCH_ADD)';

/**
 * By their row in docs/compatibility.md. Each pattern is for "CALL: KERNEL'S OUTCOME / OURS"; in a transfer, the request
 * comes first.
 */
const DIFFERENCES: Record<string, RegExp[]> = {
  'A value that does not fit its field': [
    /^modify_qp .* (pkey_index=[1-9]\d*|path_mtu=0|dest_qp_num=16777221|max_dest_rd_atomic=255): ok \/ EINVAL$/,
    /^modify_qp .* (min_rnr_timer=32|retry_cnt=8|rnr_retry=8): ok \/ EINVAL$/,
  ],
  'A new address for a UC QP in SQD': [/^modify_qp UC SQD>SQD \+AV: EINVAL \/ ok$/],
  'An empty region': [/^reg_mr empty .*: EINVAL \/ ok$/],
  'A bad local buffer': [
    /fault=(lkey|local_range); requester's completions: 1:FLUSH 2:FLUSH \/ 1:LOC_PROT 2:FLUSH$/,
    new RegExp(`${ATOMIC_OR_READ} .* fault=(lkey|local_\\w+); responder's completions: 1:ok\\S* / $`),
  ],
  'The bytes of a request that fails': [/fault=(?!none)\w+; \w+'s memory: \w{8} \/ untouched$/],
  'A refused receive': [
    /fault=receive_\w+; responder's completions: 1:LOC_QP_OP 2:FLUSH \/ 1:LOC_PROT 2:FLUSH$/,
    /fault=short_receive; responder's completions: 1:LOC_QP_OP 2:FLUSH \/ 1:LOC_LEN 2:FLUSH$/,
    /fault=short_receive; requester's completions: 1:REM_OP 2:FLUSH \/ 1:REM_INV_REQ 2:FLUSH$/,
  ],
  'A refused remote access': [
    /fault=(rkey|remote_\w+|qp_access); events: {2}\/ (local access violation|invalid request local) work queue error$/,
    /WRITE_IMM .*; responder's completions: 1:(FLUSH|REM_ACCESS) 2:FLUSH \/ 1:(LOC_ACCESS|REM_INV_REQ) 2:FLUSH$/,
  ],
  'A misaligned atomic': [/fault=misaligned: EINVAL \/ ok$/],
  'Inline data in more SGEs than the QP has': [/ inline fault=too_many_sges: EINVAL \/ ok$/],
  'A datagram over the MTU': [
    /^post_send UD \w+ 5000 \S+; requester's completions: 1:ok\S* 2:ok\S* \/ 1:LOC_LEN 2:FLUSH$/,
  ],
};
/** After these the two devices are in different states, and the rest of the episode says nothing. */
const endsEpisode = (walk: Walk, difference: string) => walk !== 'transfer' || /^[^;]*$| 5000 /.test(difference);

function differencesIn(walk: Walk, transcript: string) {
  const [ours, kernels] = [episodesOf(transcript), recorded(walk).trim().split('\n')];
  expect(ours.length).toBe(kernels.length);
  return ours.flatMap((episode, index) => {
    const expected = kernels[index].split('|');
    const found = episode.flatMap(([call, outcome], step) => {
      const context = walk === 'transfer' && step > 0 ? `${episode[0][0]}; ` : '';
      return outcome === expected[step] ? [] : [`${context}${call}: ${expected[step]} / ${outcome}`];
    });
    const last = found.findIndex((difference) => endsEpisode(walk, difference));
    return last < 0 ? found : found.slice(0, last + 1);
  });
}

describe('verbs, call by call against kernel Soft-RoCE', () => {
  const scope = suiteScope();
  const differences: string[] = [];
  let site: Site;
  beforeAll(async () => {
    site = (await oneHost(scope)).server;
  });

  it.each(WALKS)('differ only as documented: %s', async (walk) => {
    const found = differencesIn(walk, await site.run(walkCommand(walk), { env: { VERBWAY_QUIET: '1' } }));
    differences.push(...found);
    const patterns = Object.values(DIFFERENCES).flat();
    expect([...new Set(found)].filter((each) => !patterns.some((pattern) => pattern.test(each)))).toEqual([]);
  });

  it('are documented to differ only where they do', () => {
    const page = readFileSync(join(ROOT, 'docs/compatibility.md'), 'utf8');
    const section = page.split('\n## ').find((text) => text.startsWith('Differences from the kernel')) ?? '';
    const rows = [...section.matchAll(/^\| (.+?) \|/gm)].slice(1).map(([, row]) => row);
    expect(rows).toEqual(Object.keys(DIFFERENCES));
    const patterns = Object.values(DIFFERENCES).flat();
    expect(patterns.filter((pattern) => !differences.some((each) => pattern.test(each)))).toEqual([]);
  });
});
