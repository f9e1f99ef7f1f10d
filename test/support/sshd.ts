import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './program.js';
import type { Site } from './router.js';
import type { Scope } from './scope.js';

export const SSHD = '/usr/sbin/sshd';

/** Keys and settings for real sshd servers, which let root in. It needs root. */
export class Ssh {
  private constructor(private readonly directory: string) {}

  static async create(scope: Scope) {
    const directory = scope.directory();
    const at = (name: string) => join(directory, name);
    await run(['ssh-keygen', '-q', '-t', 'ed25519', '-N', '', '-f', at('key')]);
    const write = (name: string, lines: string[], mode = 0o644) =>
      writeFileSync(at(name), `${lines.join('\n')}\n`, { mode });
    write('known_hosts', [`* ${readFileSync(at('key.pub'), 'utf8')}`]);
    // A home of its own keeps the machine's start-up files out.
    write('sshd_config', [
      ...[`HostKey ${at('key')}`, `AuthorizedKeysFile ${at('key.pub')}`, `SetEnv HOME=${directory}`],
      ...['StrictModes no', 'PidFile none', 'UsePAM no', 'PermitUserRC no'],
    ]);
    write('ssh_config', [
      ...[`IdentityFile ${at('key')}`, `UserKnownHostsFile ${at('known_hosts')}`],
      ...['BatchMode yes', 'KexAlgorithms curve25519-sha256'],
    ]);
    mkdirSync(at('bin'));
    write('bin/ssh', ['#!/bin/sh', `exec /usr/bin/ssh -F ${at('ssh_config')} "$@"`], 0o755);
    return new Ssh(directory);
  }

  /** Holds an `ssh` that knows the keys. Put it first on the PATH of a program that runs `ssh`. */
  get binDirectory() {
    return join(this.directory, 'bin');
  }

  /** Starts a server on port 22 of the site, under its `verbway run`. */
  async serve(site: Site) {
    // sshd insists on this directory.
    const script = 'mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && exec "$@"';
    const sshd = [SSHD, '-D', '-e', '-f', join(this.directory, 'sshd_config')];
    const server = site.start(['unshare', '--mount', 'sh', '-c', script, 'sh', ...sshd]);
    await server.printed(/Server listening on 0\.0\.0\.0/);
    return server;
  }

  /** The argument vector that runs a shell's `command` at `address`. */
  command(address: string, command: string) {
    return [join(this.binDirectory, 'ssh'), address, command];
  }
}
