import { join } from 'node:path';
import { expect, it } from 'vitest';
import { renderTenantCrd } from '../../router/store/kubernetes/tenant-crd.js';
import { ROOT } from '../support/index.js';

it("the chart's Tenant CRD is what the router's schema generates", () =>
  expect(renderTenantCrd()).toMatchFileSnapshot(join(ROOT, 'deploy/chart/crds/tenants.yaml')));
