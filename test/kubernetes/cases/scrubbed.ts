import { expect, it } from 'vitest';
import type { Cases } from '../installation.js';

export default ((shared) => {
  it('keeps the device for a program that clears its environment', async () => {
    expect(await shared.server.exec('env -i /usr/bin/ibv_devinfo').succeeded()).toMatch(/vway0[\s\S]*PORT_ACTIVE/);
  });
}) satisfies Cases;
