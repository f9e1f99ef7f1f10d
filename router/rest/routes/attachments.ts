import type { Socket } from 'node:net';
import { Type } from 'typebox';
import { VerbwayError } from '../../../src/common/errors.js';
import { Groups } from '../../../src/common/groups.js';
import { LIMITS } from '../../../src/common/limits.js';
import { PodIdentity } from '../../../src/common/pod-identity.js';
import { AttachmentRequest, AttachmentView, Binding, InterfaceAddress, Strict } from '../../../src/common/schemas.js';
import type { Endpoint } from '../../registry/registry.js';
import type { App, RestParts } from '../http/app.js';

const params = Strict({ id: Type.String({ maxLength: 64 }) });
const config = { access: 'owner' } as const;

export function addAttachmentRoutes(app: App, { registry, control }: RestParts): void {
  const holders = new Groups<string, Socket>();
  registry.on('attachment-removed', ({ id }) => {
    for (const socket of holders.of(id)) socket.destroy();
  });
  const endpointOf = (id: string): Endpoint => {
    const { endpoint } = registry.requireAttachment(id);
    if (!endpoint) throw new VerbwayError('conflict', 'the attachment is still pending');
    return endpoint;
  };

  app.get(
    '/v1/attachments',
    { config, schema: { summary: 'List the attachments', response: { 200: Type.Array(AttachmentView) } } },
    async () => registry.attachments(),
  );

  app.post(
    '/v1/attachments',
    {
      config,
      schema: {
        summary: 'Make a socket directory for a container, bound or pending',
        body: AttachmentRequest,
        response: { 201: AttachmentView },
      },
    },
    async ({ body }, reply) => {
      // A pending one is still made, because refusing kubelet would fail the pod for good.
      if (control.isDraining() && (body.endpoint || body.endpointId)) {
        throw new VerbwayError(
          'draining',
          'the router is draining: try again after its restart or "verbway drain --cancel"',
        );
      }
      const attachment = await registry.createAttachment(body);
      void reply.code(201).header('location', `/v1/attachments/${attachment.id}`);
      return attachment;
    },
  );

  app.get(
    '/v1/attachments/:id',
    { config, schema: { summary: 'Read an attachment', params, response: { 200: AttachmentView } } },
    async (request) => registry.requireAttachment(request.params.id),
  );

  app.put(
    '/v1/attachments/:id/binding',
    {
      config,
      schema: { summary: 'Bind a pending attachment', params, body: Binding, response: { 200: AttachmentView } },
    },
    async (request) => registry.bindAttachment(registry.requireAttachment(request.params.id).id, request.body),
  );

  app.put(
    '/v1/attachments/:id/pod',
    {
      config,
      schema: {
        summary: "Give its endpoint the pod's present labels",
        params,
        body: PodIdentity,
        response: { 204: Type.Null() },
      },
    },
    async (request, reply) => {
      await registry.identifyEndpoint(endpointOf(request.params.id), request.body);
      return reply.code(204).send(null);
    },
  );

  app.put(
    '/v1/attachments/:id/addresses',
    {
      config,
      schema: {
        summary: 'Give its endpoint the present addresses of its network namespace',
        params,
        body: Strict({ addresses: Type.Array(InterfaceAddress, { maxItems: LIMITS.addressesPerEndpoint }) }),
        response: { 204: Type.Null() },
      },
    },
    async (request, reply) => {
      await registry.readdressEndpoint(endpointOf(request.params.id), request.body.addresses);
      return reply.code(204).send(null);
    },
  );

  app.post(
    '/v1/attachments/:id/promise',
    {
      config: { ...config, unlogged: true },
      schema: {
        summary: 'Let those who wait for a pending attachment wait afresh',
        params,
        response: { 204: Type.Null() },
      },
    },
    async (request, reply) => {
      registry.emit('attachment-promised', registry.requireAttachment(request.params.id));
      return reply.code(204).send(null);
    },
  );

  app.get(
    '/v1/attachments/:id/hold',
    {
      config,
      exposeHeadRoute: false,
      schema: { summary: 'Keep a held attachment until this connection closes', params },
    },
    (request, reply) => {
      const { id } = request.params;
      const letGo = registry.holdAttachment(id);
      const { socket } = request.raw;
      const onClose = (): void => {
        holders.delete(id, socket);
        letGo();
      };
      void reply.hijack();
      if (socket.destroyed) return onClose();
      holders.add(id, socket);
      socket.once('close', onClose);
      reply.raw.writeHead(200, { 'content-type': 'text/plain' }).flushHeaders();
    },
  );

  app.delete(
    '/v1/attachments/:id',
    { config, schema: { summary: 'Remove an attachment and end its clients', params, response: { 204: Type.Null() } } },
    async (request, reply) => {
      await registry.deleteAttachment(registry.requireAttachment(request.params.id).id);
      return reply.code(204).send(null);
    },
  );
}
