import { type ClientRequest, request as httpRequest, type IncomingMessage, type RequestOptions } from 'node:http';
import { text } from 'node:stream/consumers';
import { ERROR_CATALOGUE, errnoOf, hasCode, messageOf, type Problem, VerbwayError } from './errors.js';
import { apiSocketPath } from './paths.js';
import type { AttachmentRequest, AttachmentView, Binding, EndpointView, TenantSpec, TenantView } from './schemas.js';

const REQUEST_TIMEOUT_MS = 60_000;

export type RouterLocation = { runDir: string } | { url: string; token?: string | undefined; ca?: Buffer | undefined };

export interface Reply<Body> {
  status: number;
  etag: string | undefined;
  body: Body;
}

/** No router answered, as opposed to one that answered with an error. */
export class RouterUnreachableError extends VerbwayError {
  constructor(where: string, cause: unknown) {
    const absent = errnoOf(cause) === 'ENOENT' || errnoOf(cause) === 'ECONNREFUSED';
    const message = absent
      ? `no router at ${where}: start one with "verbway router", or name another with --run-dir`
      : `cannot reach the router at ${where}: ${messageOf(cause)}`;
    super('unavailable', message, { cause });
  }
}

/** Builds a request path whose substitutions stay single path segments or query values. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value)));
}

function errorOf(status: number, body: unknown): VerbwayError {
  const problem = body as Partial<Problem> | undefined;
  if (problem?.code === undefined || !Object.hasOwn(ERROR_CATALOGUE, problem.code)) {
    return new VerbwayError('internal', problem?.detail ?? `the router answered with status ${status}`);
  }
  return new VerbwayError(problem.code, problem.detail ?? problem.code, { field: problem.field });
}

/** Every method rejects with a `VerbwayError` that carries the router's problem code. */
export class RestClient {
  readonly #location: RouterLocation;

  constructor(location: RouterLocation) {
    this.#location = location;
  }

  get where(): string {
    return 'url' in this.#location ? this.#location.url : apiSocketPath(this.#location.runDir);
  }

  async send<Body>(
    method: string,
    path: string,
    body?: unknown,
    headers: Record<string, string> = {},
  ): Promise<Reply<Body>> {
    const response = await this.stream(method, path, body, headers);
    return {
      status: response.statusCode ?? 0,
      etag: response.headers.etag,
      body: (await this.#read(response)) as Body,
    };
  }

  /** For a body that is not to be read whole. It may stay silent for as long as `setTimeout` on it allows. */
  async stream(
    method: string,
    path: string,
    body?: unknown,
    headers: Record<string, string> = {},
  ): Promise<IncomingMessage> {
    const payload = body === undefined ? undefined : JSON.stringify(body);
    const type: Record<string, string> = payload === undefined ? {} : { 'content-type': 'application/json' };
    const options = { method, path, timeout: REQUEST_TIMEOUT_MS };
    const response = await this.#open(options, { ...type, ...headers }, payload).catch((cause: unknown) => {
      throw new RouterUnreachableError(this.where, cause);
    });
    const status = response.statusCode ?? 0;
    if (status >= 300) throw errorOf(status, await this.#read(response));
    return response;
  }

  async get<Body>(path: string): Promise<Body> {
    return (await this.send<Body>('GET', path)).body;
  }

  /** False when no router answers or it cannot take new clients. */
  async isReady(): Promise<boolean> {
    return this.get('/readyz').then(
      () => true,
      () => false,
    );
  }

  listTenants(): Promise<TenantView[]> {
    return this.get('/v1/tenants');
  }

  getTenant(name: string): Promise<TenantView> {
    return this.get(route`/v1/tenants/${name}`);
  }

  async putTenant(name: string, spec: TenantSpec): Promise<TenantView> {
    return (await this.send<TenantView>('PUT', route`/v1/tenants/${name}`, spec)).body;
  }

  async deleteTenant(name: string): Promise<void> {
    await this.send('DELETE', route`/v1/tenants/${name}`);
  }

  listEndpoints(tenant?: string): Promise<EndpointView[]> {
    return this.get(tenant === undefined ? '/v1/endpoints' : route`/v1/endpoints?tenant=${tenant}`);
  }

  getEndpoint(idOrName: string): Promise<EndpointView> {
    return this.get(route`/v1/endpoints/${idOrName}`);
  }

  async deleteEndpoint(idOrName: string): Promise<void> {
    await this.send('DELETE', route`/v1/endpoints/${idOrName}`);
  }

  listAttachments(): Promise<AttachmentView[]> {
    return this.get('/v1/attachments');
  }

  /** The socket accepts connections by the time this returns. */
  async createAttachment(request: AttachmentRequest = {}): Promise<AttachmentView> {
    return (await this.send<AttachmentView>('POST', '/v1/attachments', request)).body;
  }

  async bindAttachment(id: string, binding: Binding): Promise<AttachmentView> {
    return (await this.send<AttachmentView>('PUT', route`/v1/attachments/${id}/binding`, binding)).body;
  }

  /** Succeeds if the attachment has already gone. */
  async deleteAttachment(id: string): Promise<void> {
    await this.send('DELETE', route`/v1/attachments/${id}`).catch((error: unknown) => {
      if (!hasCode(error, 'not-found')) throw error;
    });
  }

  async #read(response: IncomingMessage): Promise<unknown> {
    const content = await text(response).catch((cause: unknown) => {
      throw new RouterUnreachableError(this.where, cause);
    });
    return response.headers['content-type']?.includes('json') ? JSON.parse(content) : content;
  }

  async #open(options: RequestOptions, headers: Record<string, string>, payload?: string): Promise<IncomingMessage> {
    const request = await this.#request({ ...options, agent: false }, headers);
    return new Promise((resolve, reject) => {
      request.on('response', resolve).on('error', reject);
      request.on('timeout', () => request.destroy(new Error(`no answer in ${REQUEST_TIMEOUT_MS / 1000} s`)));
      request.end(payload);
    });
  }

  async #request(options: RequestOptions, headers: Record<string, string>): Promise<ClientRequest> {
    if (!('url' in this.#location)) return httpRequest({ ...options, headers, socketPath: this.where });
    const { url, token, ca } = this.#location;
    const authorized = { ...options, headers: token ? { ...headers, authorization: `Bearer ${token}` } : headers };
    if (!url.startsWith('https:')) return httpRequest(url, authorized);
    return (await import('node:https')).request(url, { ...authorized, ...(ca ? { ca } : {}) });
  }
}
