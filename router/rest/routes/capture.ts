import { Readable } from 'node:stream';
import { Type } from 'typebox';
import { VerbwayError } from '../../../src/common/errors.js';
import { LIMITS } from '../../../src/common/limits.js';
import { Strict } from '../../../src/common/schemas.js';
import { visibleEndpoint } from '../http/access.js';
import type { App, RestParts } from '../http/app.js';
import { EndpointParams as params } from './endpoints.js';

const KEEP_ALIVE_MS = 30_000;

const CaptureRequest = Strict({
  count: Type.Optional(Type.Integer({ minimum: 1, maximum: LIMITS.capturedPackets })),
  snapLength: Type.Optional(
    Type.Integer({
      minimum: 0,
      maximum: LIMITS.snapLength,
      description: 'Bytes to keep of each packet, or 0 for all. Without it, headers only',
    }),
  ),
});

export function addCaptureRoutes(app: App, { registry, captures }: RestParts): void {
  app.post(
    '/v1/endpoints/:id/capture',
    { schema: { summary: "Stream an endpoint's traffic as a pcap file", params, body: CaptureRequest } },
    async (request, reply) => {
      const endpoint = visibleEndpoint(request, registry);
      const capture = await captures.start(endpoint, request.body);
      const stop = (): void => void captures.stop(endpoint.id, capture);
      const { socket } = request.raw;
      if (socket.destroyed) stop();
      reply.raw.once('close', stop);
      // An endpoint may be silent for long.
      socket.setTimeout(0).setKeepAlive(true, KEEP_ALIVE_MS);
      for (const name of ['packets', 'dropped'] as const) {
        void reply.trailer(`verbway-${name}`, async () => String(capture.tally[name]));
      }
      const file = Readable.from(capture.file(), { objectMode: false }).once('end', stop);
      return reply.type('application/vnd.tcpdump.pcap').send(file);
    },
  );

  app.delete(
    '/v1/endpoints/:id/capture',
    {
      schema: {
        summary: 'End its capture, once what is waiting has been sent',
        params,
        response: { 204: Type.Null() },
      },
    },
    async (request, reply) => {
      const { id } = visibleEndpoint(request, registry);
      if (!captures.stop(id)) throw new VerbwayError('not-found', `endpoint ${id} is not being captured`);
      return reply.code(204).send(null);
    },
  );
}
