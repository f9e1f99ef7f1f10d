import type { App, RestParts } from '../http/app.js';
import { addAttachmentRoutes } from './attachments.js';
import { addCaptureRoutes } from './capture.js';
import { addClusterRoutes } from './cluster.js';
import { addEndpointRoutes } from './endpoints.js';
import { addFaultRoutes } from './faults.js';
import { addGrantRoutes } from './grants.js';
import { addRouterRoutes } from './router.js';
import { addStateRoutes } from './state.js';
import { addTenantRoutes } from './tenants.js';

export function addRoutes(app: App, parts: RestParts): App {
  addRouterRoutes(app, parts);
  addTenantRoutes(app, parts);
  addEndpointRoutes(app, parts);
  addClusterRoutes(app, parts);
  addCaptureRoutes(app, parts);
  addStateRoutes(app, parts);
  addFaultRoutes(app, parts);
  addAttachmentRoutes(app, parts);
  addGrantRoutes(app, parts);
  app.get('/openapi.json', { config: { access: 'public' }, schema: { summary: 'This description' } }, async () => {
    const { describeApi } = await import('./openapi.js');
    return describeApi(parts, addRoutes);
  });
  return app;
}
