import swagger from '@fastify/swagger';
import { ProblemDocument } from '../../../src/common/report-schemas.js';
import { VERSION } from '../../../src/common/version.js';
import { socketOwner } from '../http/access.js';
import { type App, createApp, type RestParts } from '../http/app.js';

const PROBLEM = {
  description: 'A problem document',
  content: { 'application/problem+json': { schema: ProblemDocument } },
};

type AddRoutes = (app: App, parts: RestParts) => App;

let description: Promise<object> | undefined;

/** Built from a copy of the routes that never listens, so that a router starts without loading the generator. */
async function generate(parts: RestParts, addRoutes: AddRoutes): Promise<object> {
  const app = createApp(parts, socketOwner);
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: { title: 'Verbway', version: VERSION },
      components: { securitySchemes: { bearer: { type: 'http', scheme: 'bearer' } } },
    },
    transform: ({ url, schema, route }) => ({
      url,
      schema: {
        ...schema,
        security: route.config?.access === 'public' ? [] : [{ bearer: [] }],
        response: {
          ...(schema.response ?? { 200: { description: schema.summary, type: 'string' } }),
          default: PROBLEM,
        },
      },
    }),
  });
  await addRoutes(app, parts).ready();
  return app.swagger();
}

export function describeApi(parts: RestParts, addRoutes: AddRoutes): Promise<object> {
  description ??= generate(parts, addRoutes);
  return description;
}
