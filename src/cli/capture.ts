import { open } from 'node:fs/promises';
import type { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { integer } from '../common/config-values.js';
import { errnoOf, invalidField, VerbwayError } from '../common/errors.js';
import { LIMITS } from '../common/limits.js';
import { route } from '../common/rest-client.js';
import { addConnectionOptions, connect } from './connection.js';

interface CaptureFlags {
  output: string;
  count?: string;
  snapLength?: string;
}

/** A new file is closed to other users, since it may hold a tenant's data. */
async function openOutput(path: string): Promise<Writable> {
  return path === '-' ? process.stdout : (await open(path, 'w', 0o600)).createWriteStream();
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .argument('<endpoint>', 'its id or name')
    .requiredOption('-o, --output <file>', 'the pcap file, or - for standard output')
    .option('-c, --count <n>', 'stop after this many packets (default: at Ctrl-C, or when the endpoint goes)')
    .option('-s, --snap-length <bytes>', 'keep this much of each packet, or with 0 all of it (default: headers only)')
    .action(async (endpoint: string, { output, count, snapLength }: CaptureFlags) => {
      const { client } = connect(command);
      if (output === '-' && process.stdout.isTTY) {
        throw invalidField('--output', 'a pcap file is not for a terminal: name a file, or pipe it to "tshark -r -"');
      }
      const options = {
        count: count && integer(1, LIMITS.capturedPackets)(count, '--count'),
        snapLength: snapLength && integer(0, LIMITS.snapLength)(snapLength, '--snap-length'),
      };
      const path = route`/v1/endpoints/${endpoint}/capture`;
      // Only now is the output opened, so a refusal leaves an earlier file as it was.
      const file = (await client.stream('POST', path, options)).setTimeout(0);
      const destination = await openOutput(output);
      const end = (): void => void client.send('DELETE', path).catch(() => {});
      process.once('SIGINT', end).once('SIGTERM', end);
      console.error(`capturing ${endpoint}`);
      try {
        await pipeline(file, destination);
      } catch (cause) {
        // The reader has seen enough.
        if (errnoOf(cause) === 'EPIPE') return;
        if (errnoOf(cause) !== 'ECONNRESET') throw cause;
        throw new VerbwayError('unavailable', 'the router has ended the capture, as at its restart', { cause });
      }
      const { 'verbway-packets': packets, 'verbway-dropped': dropped } = file.trailers;
      console.error(`${packets} packets captured, ${dropped} dropped from the capture`);
    });
}
