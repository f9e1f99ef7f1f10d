import type { IncomingMessage } from 'node:http';
import { Agent, type RequestOptions, request } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { KubeConfig } from '@kubernetes/client-node';
import { messageOf, VerbwayError } from '../errors.js';

const REQUEST_TIMEOUT_MS = 10_000;
/** The server ends each watch after this long. One that outlasts it has lost its connection silently. */
const WATCH_SECONDS = 120;
const PAGE_ITEMS = 500;
const TOO_MANY_REQUESTS = 429;
const METADATA_ONLY = 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1';

export interface ObjectMeta {
  name: string;
  namespace?: string;
  uid: string;
  resourceVersion: string;
  generation?: number;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ownerReferences?: { kind: string; name: string; uid: string }[];
}

export interface ApiObject {
  metadata: ObjectMeta;
  spec?: unknown;
}

export interface ObjectList<Item> {
  metadata: { resourceVersion: string; continue?: string };
  items: Item[] | null;
}

export interface WatchEvent<Item> {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK' | 'ERROR';
  object: Item;
}

export type Query = Record<string, string>;

/** The API server answered with a failure. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** A whole collection, page by page. */
export async function listAll<Item>(
  api: Pick<KubernetesApi, 'send'>,
  path: string,
  query: Query = {},
  headers: Query = {},
): Promise<{ items: Item[]; resourceVersion: string }> {
  const items: Item[] = [];
  for (let place = query; ; ) {
    const url = `${path}?${new URLSearchParams({ ...place, limit: String(PAGE_ITEMS) })}`;
    const { metadata, items: page } = await api.send<ObjectList<Item>>('GET', url, undefined, headers);
    for (const item of page ?? []) items.push(item);
    if (!metadata.continue) return { items, resourceVersion: metadata.resourceVersion };
    place = { ...query, resourceVersion: '', continue: metadata.continue };
  }
}

async function loadKubeConfig(): Promise<KubeConfig> {
  const { KUBECONFIG, KUBERNETES_SERVICE_HOST } = process.env;
  if (!KUBECONFIG && !KUBERNETES_SERVICE_HOST) {
    throw new VerbwayError('invalid', 'this is not a pod, and KUBECONFIG is not set: there is no API server to use');
  }
  // Slow to load, and so left until it is needed.
  const config = new (await import('@kubernetes/client-node')).KubeConfig();
  if (KUBECONFIG) config.loadFromDefault();
  else config.loadFromCluster();
  return config;
}

/** JSON calls to the API server, over kept-alive connections. The client library supplies the credentials. */
export class KubernetesApi {
  readonly #agent = new Agent({ keepAlive: true, keepAliveMsecs: 10_000 });

  private constructor(private readonly config: KubeConfig) {}

  static async connect(): Promise<KubernetesApi> {
    return new KubernetesApi(await loadKubeConfig());
  }

  /** The pod's own, or that of the kubeconfig's context. */
  get namespace(): string {
    return this.config.getContextObject(this.config.getCurrentContext())?.namespace?.trim() || 'default';
  }

  async send<Body>(method: string, path: string, body?: unknown, headers: Query = {}): Promise<Body> {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    return JSON.parse(await text(await this.#open({ method, signal }, path, headers, body)));
  }

  async mergePatch(path: string, patch: object): Promise<void> {
    await this.send('PATCH', path, patch, { 'content-type': 'application/merge-patch+json' });
  }

  /** Undefined if there is no such object. */
  find<Item>(path: string): Promise<Item | undefined> {
    return this.send<Item>('GET', path).catch((error: unknown) => {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    });
  }

  async listMetadata(path: string, query: Query = {}): Promise<ObjectMeta[]> {
    const { items } = await listAll<ApiObject>(this, path, query, { accept: METADATA_ONLY });
    return items.map((item) => item.metadata);
  }

  /** Ends when the server ends the watch. */
  async *watch<Item>(path: string, query: Query, stop: AbortSignal): AsyncGenerator<WatchEvent<Item>> {
    const options = { ...query, watch: 'true', allowWatchBookmarks: 'true', timeoutSeconds: String(WATCH_SECONDS) };
    const limits = { signal: stop, timeout: WATCH_SECONDS * 1000 + REQUEST_TIMEOUT_MS };
    const response = await this.#open(limits, `${path}?${new URLSearchParams(options)}`, {});
    const lines = createInterface({ input: response });
    response.on('close', () => lines.close());
    try {
      for await (const line of lines) yield JSON.parse(line);
    } finally {
      response.destroy();
    }
  }

  close(): void {
    this.#agent.destroy();
  }

  /** A busy server's request to wait is obeyed, for as long as the signal allows. */
  async #open(given: RequestOptions, path: string, headers: Query, body?: unknown): Promise<IncomingMessage> {
    const payload = body === undefined ? '' : JSON.stringify(body);
    // Without a length, Node sends the body of a DELETE unframed.
    const json = {
      accept: 'application/json',
      'content-type': 'application/json',
      'content-length': Buffer.byteLength(payload),
    };
    const options: RequestOptions = { ...given, headers: { ...json, ...headers } };
    // Each time, because a service account's token is rotated.
    await this.config.applyToHTTPSOptions(options);
    const url = `${this.config.getCurrentCluster()?.server}${path}`;
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const call = request(url, { ...options, agent: this.#agent }, resolve).on('error', reject);
      call.on('timeout', () => call.destroy(new Error('the connection went silent')));
      call.end(payload);
    });
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    const answer = await text(response).catch(messageOf);
    if (status === TOO_MANY_REQUESTS) {
      const pauseMs = (Number(response.headers['retry-after']) || 1) * 1000;
      const hasTime = await sleep(pauseMs, true, { signal: given.signal, ref: false }).catch(() => false);
      if (hasTime) return this.#open(given, path, headers, body);
    }
    const isStatusObject = response.headers['content-type']?.includes('json');
    throw new ApiError(status, isStatusObject ? JSON.parse(answer).message : `${status} for ${path}: ${answer.trim()}`);
  }
}
