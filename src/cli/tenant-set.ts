/** Turns the flags of `verbway tenant set` into a merge patch. */
import { invalidField } from '../common/errors.js';
import { type RestClient, route } from '../common/rest-client.js';
import type { TenantView } from '../common/schemas.js';
import { truthOf } from '../common/validate.js';
import { edit } from './edit.js';
import { keyValuePairs, NONE, numberOrNone, textOrNone } from './flag-values.js';

type QosFlag = 'rateLimit' | 'messageRate' | 'minRate' | 'ingressRateLimit' | 'weight' | 'priority' | 'dscp';

export type SetFlags = Partial<Record<QosFlag | 'dataPath' | 'direct', string>> &
  Partial<Record<'quota' | 'peers' | 'addPeer' | 'removePeer' | 'cidrs', string[]>>;

/** In a patch, an absent value keeps the setting and null clears it. */
function setting(text: string | undefined, read: (text: string) => unknown): unknown {
  return text === undefined ? undefined : (read(text) ?? null);
}

function choice(text: string): string | undefined {
  return textOrNone(text.toLowerCase());
}

/** Other text goes to the router as it is, whose refusal names the field. */
function truthOrNone(text: string): boolean | string | undefined {
  const word = choice(text);
  return word && truthOf(word);
}

function listed(flag: string, items: string[] | undefined): string[] | undefined {
  if (!items?.includes(NONE)) return items;
  if (items.length > 1) throw invalidField(flag, `"${NONE}" clears the list, so it cannot go with other values`);
  return [];
}

function listSetting(items: string[] | undefined): string[] | null | undefined {
  return items && (items.length === 0 ? null : [...new Set(items)]);
}

export async function setTenant(client: RestClient, name: string, flags: SetFlags): Promise<TenantView> {
  const { addPeer = [], removePeer = [] } = flags;
  const path = route`/v1/tenants/${name}`;
  const peers = listed('--peers', flags.peers);
  const quota = keyValuePairs('--quota', flags.quota).map(([key, value]) => [key, setting(value, numberOrNone)]);
  const patch = {
    qos: {
      rateLimit: setting(flags.rateLimit, textOrNone),
      messageRate: setting(flags.messageRate, numberOrNone),
      minRate: setting(flags.minRate, textOrNone),
      ingressRateLimit: setting(flags.ingressRateLimit, textOrNone),
      weight: setting(flags.weight, numberOrNone),
      priority: setting(flags.priority, choice),
      dscp: setting(flags.dscp, numberOrNone),
    },
    quota: Object.fromEntries(quota),
    peers: listSetting(peers),
    cidrs: listSetting(listed('--cidrs', flags.cidrs)),
    dataPath: setting(flags.dataPath, choice),
    direct: setting(flags.direct, truthOrNone),
  };
  if (addPeer.length + removePeer.length === 0) return (await client.send<TenantView>('PATCH', path, patch)).body;

  // A merge patch replaces a list whole, so this alone needs the present one.
  const withPeers = (present: TenantView | undefined): object => {
    const all = [...(peers ?? present?.peers ?? []), ...addPeer];
    return { ...patch, peers: listSetting(all.filter((peer) => !removePeer.includes(peer))) };
  };
  return (await edit(client, path, withPeers)).body;
}
