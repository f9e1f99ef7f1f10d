import { readdirSync, readFileSync } from 'node:fs';
import { type Scope, VERBWAY } from '../support/index.js';
import { Image } from './image.js';
import { Podman } from './podman.js';

function ipv4GidIndex(device: string) {
  const gids = `/sys/class/infiniband/${device}/ports/1/gids`;
  return readdirSync(gids).findLast((index) => readFileSync(`${gids}/${index}`, 'utf8').includes('0000:ffff:')) ?? '0';
}

/** Runs ibv_rc_pingpong on a real device, in a container that has nothing of rdma-core but the program. */
export async function passthroughPingpong(scope: Scope, device: string) {
  const podman = await Podman.create(scope);
  const image = new Image(scope, ['ibv_rc_pingpong'], /lib(ibverbs|rdmacm|nl-)/);
  await podman.beside([...VERBWAY, 'cdi', 'generate', '--passthrough']).succeeded();
  const pingpong = `ibv_rc_pingpong -d ${device} -g ${ipv4GidIndex(device)} -p 18999 -n 20 -c -e`;
  const script = `${pingpong} & until ${pingpong} 127.0.0.1; do kill -0 $! || exit 1; busybox sleep 0.2; done; wait $!`;
  const flags = [`--device=verbway.dev/host-rdma=${device}`, '--network=host', '--ulimit=memlock=1048576:1048576'];
  return podman.start(image, flags, ['sh', '-ec', script]).succeeded(180_000);
}
