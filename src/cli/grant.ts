import { spawnSync } from 'node:child_process';
import type { Command } from 'commander';
import { invalidField, quote, VerbwayError } from '../common/errors.js';
import type { Grant } from '../common/grant-schemas.js';
import { route } from '../common/rest-client.js';
import { addConnectionOptions, connect } from './connection.js';
import { formatTable, print } from './output.js';

interface Grantees {
  user?: string[];
  group?: string[];
}

const DATABASES = { user: 'passwd', group: 'group' } as const;

function idOf(kind: keyof Grantees, name: string, isRemote: boolean): string {
  if (/^\d+$/.test(name)) return name;
  if (isRemote) throw invalidField(`--${kind}`, "give the number, since a name means nothing on the router's host");
  const { stdout } = spawnSync('getent', [DATABASES[kind], '--', name], { encoding: 'utf8' });
  const id = stdout?.split(':')[2];
  if (!id) throw invalidField(`--${kind}`, `this host has no ${kind} ${quote(name)}`);
  return id;
}

export function define(grant: Command): void {
  const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];
  const change = (name: string, method: string, description: string): void => {
    const command = addConnectionOptions(grant.command(`${name} <TENANT>`))
      .description(description)
      .option('--user <name>', 'a user of this host, by name or number', collect)
      .option('--group <name>', 'the members of a group, by name or number', collect);
    command.action(async (tenant: string, grantees: Grantees) => {
      const { client, flags } = connect(command);
      const paths = (['user', 'group'] as const).flatMap((kind) =>
        (grantees[kind] ?? []).map((one) => route`/v1/grants/${tenant}/${kind}s/${idOf(kind, one, !!flags.url)}`),
      );
      if (paths.length === 0) throw new VerbwayError('invalid', 'name somebody, with --user or --group');
      for (const path of paths) await client.send(method, path);
    });
  };
  change('add', 'PUT', "let users give their rootless containers the tenant's device");
  change('remove', 'DELETE', 'withdraw that, which also cuts off their running containers');

  const list = addConnectionOptions(grant.command('list')).description("show this host's grants");
  list.action(async () => {
    const { client, flags } = connect(list);
    print(flags, await client.get<Grant[]>('/v1/grants'), (grants) =>
      formatTable(grants, {
        TENANT: ({ tenant }) => tenant,
        USERS: ({ users }) => users.join(','),
        GROUPS: ({ groups }) => groups.join(','),
      }),
    );
  });
}
