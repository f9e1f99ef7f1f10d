/**
 * A relay for the data port, to run in the listening router's namespace, which records and damages what passes.
 * usage: meddler.ts ADDRESS LISTEN_PORT TARGET_PORT CAPTURE_FILE
 * Each line of its input names one misdeed and a direction, for the next large piece that goes that way.
 */
import { appendFileSync } from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';

const [address, listenPort, targetPort, capture] = process.argv.slice(2);
/** Anything shorter could be a handshake's. */
const LARGE_BYTES = 4096;

const MISDEEDS: Record<string, (piece: Buffer, middle: number) => Buffer[]> = {
  flip: (piece, middle) => [piece.subarray(0, middle), Buffer.of(piece[middle] ^ 1), piece.subarray(middle + 1)],
  replay: (piece) => [piece, piece],
  cut: (piece, middle) => [piece.subarray(0, middle), piece.subarray(middle + 1)],
};
let [misdeed, direction] = ['', ''];

function pass(from: Socket, to: Socket, way: string) {
  from.setNoDelay().on('error', () => {});
  from.on('close', () => to.destroy());
  from.on('data', (piece: Buffer) => {
    appendFileSync(capture, piece);
    const meddles = way === direction && piece.length >= LARGE_BYTES;
    to.write(meddles ? Buffer.concat(MISDEEDS[misdeed](piece, piece.length >> 1)) : piece);
    if (meddles) direction = '';
  });
}

createServer((dialler) => {
  const listener = connect(Number(targetPort), address);
  pass(dialler, listener, 'inward');
  pass(listener, dialler, 'outward');
}).listen(Number(listenPort), address, () => console.log('ready'));

createInterface(process.stdin).on('line', (line) => {
  [misdeed, direction] = line.split(' ');
});
