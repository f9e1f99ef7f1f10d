import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Router } from './router.js';
import type { Scope } from './scope.js';

/** The way between two `staged` processes of one tenant on one host. */
export type Course = 'direct' | 'switch' | 'flipping';

export interface ListedQp {
  qpNum: number;
  endpoint: string;
  type: string;
  state: string;
  path: string;
}

/** A tenant's QPs, as `verbway endpoint qps` lists them. */
export async function qpsOf(router: Router, tenant: string): Promise<ListedQp[]> {
  const endpoints: { id: string }[] = await router.api('GET', `/v1/endpoints?tenant=${tenant}`);
  const replies = await Promise.all(endpoints.map(({ id }) => router.request('GET', `/v1/endpoints/${id}/qps`)));
  // An endpoint may have gone in between.
  return replies.flatMap(({ status, body }) => (status === 404 ? [] : body));
}

const LOOK_EVERY_MS = 10;
const LOOKS_PER_FLIP = 2;
/** A channel takes some milliseconds to make, and longer on a busy machine. */
const MOST_LOOKS_FOR_A_CHANNEL = 20;
/** In turn, each takes a tenant's channels away. No test reaches the cap. */
const HINDRANCES = [{ direct: false }, { qos: { rateLimit: '1000Gbps' } }];

/** Keeps a tenant's traffic on a course until its scope closes, and watches which paths the QPs really take. */
export class Steering {
  readonly #router: Router;
  readonly #tenant: string;
  readonly #course: Course;
  readonly #seen = { direct: 0, switch: 0, flips: 0 };
  #direct = new Set<number>();
  #isEnding = false;

  private constructor(router: Router, tenant: string, course: Course) {
    this.#router = router;
    this.#tenant = tenant;
    this.#course = course;
  }

  static async start(scope: Scope, router: Router, course: Course, tenant = 'default') {
    const steering = new Steering(router, tenant, course);
    await steering.#set(course === 'switch' ? HINDRANCES[0] : {});
    const running = steering.#steer();
    running.catch(() => {});
    scope.defer(() => {
      steering.#isEnding = true;
      return running;
    });
    return steering;
  }

  /** How often a QP was seen to leave a channel for the switch. */
  get flips() {
    return this.#seen.flips;
  }

  /** Whether the QP was on a channel at the latest look. */
  isDirect(qpNum: number) {
    return this.#direct.has(qpNum);
  }

  /** Fails unless QPs were seen on the course, or seen to leave a channel for the switch, that many times. */
  assertTaken(times = 1) {
    const seen = this.#seen;
    const message = `the course was ${this.#course}, and these were seen: ${JSON.stringify(seen)}`;
    assert.ok(seen[this.#course === 'flipping' ? 'flips' : this.#course] >= times, message);
    if (this.#course === 'switch') assert.equal(seen.direct, 0, message);
  }

  #set(settings: object) {
    return this.#router.api('PUT', `/v1/tenants/${this.#tenant}`, settings);
  }

  async #steer() {
    for (let turn = 0; !this.#isEnding; turn++) {
      await this.#look();
      if (this.#course !== 'flipping') continue;
      for (let looks = 0; this.#direct.size === 0 && looks < MOST_LOOKS_FOR_A_CHANNEL; looks++) await this.#look();
      for (let looks = 0; looks <= turn % LOOKS_PER_FLIP; looks++) await this.#look();
      await this.#set(HINDRANCES[turn % HINDRANCES.length]);
      for (let looks = 0; looks < LOOKS_PER_FLIP; looks++) await this.#look();
      await this.#set({});
    }
  }

  async #look() {
    await sleep(LOOK_EVERY_MS);
    const qps = (await qpsOf(this.#router, this.#tenant)).filter(({ state }) => state === 'RTS');
    const on = (path: string) => qps.filter((qp) => qp.path === path).map(({ qpNum }) => qpNum);
    if (on('switch').some((qpNum) => this.#direct.has(qpNum))) this.#seen.flips++;
    for (const path of ['direct', 'switch'] as const) if (on(path).length > 0) this.#seen[path]++;
    this.#direct = new Set(on('direct'));
  }
}
